#!/bin/bash
# G as an array job, then its merge:  CORES=8 MEMORY=16G jobs/grm-array.sh 20 results/g --geno hens.bed
# After a failure, run the same again: parts that are right are not redone.
set -euo pipefail
parts=$1 out=$2
shift 2
request=(--cpus-per-task="${CORES:-8}" --mem="${MEMORY:-16G}" --time=01:00:00)

array=$(sbatch --parsable --job-name=gpkit-part --array="1-$parts" "${request[@]}" \
  /dev/stdin "$parts" --out "$out" "$@" <<'JOB'
#!/bin/bash
gpkit build-grm --part "$SLURM_ARRAY_TASK_ID/$1" "${@:2}"
JOB
)

# afterany, so that the merge names the parts that failed. Given the inputs, it takes none of older ones.
sbatch --job-name=gpkit-merge --dependency="afterany:${array%%;*}" "${request[@]}" \
  /dev/stdin --out "$out" "$@" <<'JOB'
#!/bin/bash
gpkit build-grm --merge "$@"
JOB
