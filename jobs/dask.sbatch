#!/bin/bash
# A job that submits its own Dask workers:  sbatch jobs/dask.sbatch validate --config jobs/dask.yaml
# It holds the scheduler and the run itself, so it needs the memory that --dry-run prints.
#SBATCH --job-name=gpkit-dask
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
set -euo pipefail

gpkit "$@"
