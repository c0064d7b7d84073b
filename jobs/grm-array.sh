#!/bin/bash
# G as an array job, then its merge:  jobs/grm-array.sh 20 results/g --geno hens.bed
# After a failure, run the same again: parts that are right are not redone.
set -euo pipefail
parts=$1 out=$2
shift 2

array=$(sbatch --parsable --job-name=gpkit-part --array="1-$parts" \
  --cpus-per-task="${CORES:-8}" --mem="${MEMORY:-16G}" --time=01:00:00 /dev/stdin "$parts" "$out" "$@" <<'JOB'
#!/bin/bash
gpkit build-grm --part "$SLURM_ARRAY_TASK_ID/$1" --out "$2" "${@:3}"
JOB
)

# afterany, so that the merge runs, and names the parts that failed.
sbatch --job-name=gpkit-merge --dependency="afterany:${array%%;*}" --mem=1G --time=01:00:00 /dev/stdin "$out" <<'JOB'
#!/bin/bash
gpkit build-grm --merge --out "$1"
JOB
