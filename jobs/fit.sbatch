#!/bin/bash
# One node:  sbatch jobs/fit.sbatch --config weekly.yaml
# gpkit takes its threads and memory from the job. --dry-run tells what to ask for.
#SBATCH --job-name=gpkit-fit
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=01:00:00
set -euo pipefail

gpkit fit "$@"
