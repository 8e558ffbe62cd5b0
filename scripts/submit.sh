#!/usr/bin/env bash
# Submit the whole pipeline to SLURM as a chain of dependent jobs. Arguments go to every stage:
#
#   SHARDS=16 GPU_OPTIONS="--gres=gpu:1" scripts/submit.sh --dataset hicodet --root /data/hico
#
# SHARDS       slices of the images, one array task each (default 8)
# OPTIONS      sbatch options for every job, such as a partition, account or time
# GPU_OPTIONS  further sbatch options for the jobs that run networks; with any, those get 8 cores and 32 GB
# HOIPIPE      the command (default: this checkout's .venv, else the one on PATH)
# LOGS         a folder for the jobs' output (default logs); the scores are in evaluate-<id>.log
#
# If a job is killed, submit again: finished work is kept.
set -euo pipefail

own="$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/hoipipe"
[ -x "$own" ] || own=hoipipe
hoipipe=${HOIPIPE:-$own} shards=${SHARDS:-8} logs=${LOGS:-logs}
read -ra options <<<"${OPTIONS:-}"
read -ra gpu_options <<<"${GPU_OPTIONS:-}"
# The cores decode images for the GPU. Later options override these.
[ ${#gpu_options[@]} = 0 ] || gpu_options=(--cpus-per-task=8 --mem=32G "${options[@]}" "${gpu_options[@]}")

"$hoipipe" status "$@" >&2 # a mistake shows now, not after the wait in the queue
mkdir -p "$logs"
arguments=("$@")
previous=()

submit() {
    local stage=$1 slice=$2 id
    shift 2
    # `exec` lets SLURM's SIGTERM reach hoipipe, which then saves a checkpoint.
    id=$(printf '#!/usr/bin/env bash\nexec %s%s\n' \
        "$(printf '%q ' "$hoipipe" "$stage" --workers 1 "${arguments[@]}")" "$slice" |
        sbatch --parsable --job-name="hoipipe-$stage" --output="$logs/$stage-%j.log" --mem=8G \
            --kill-on-invalid-dep=yes "${previous[@]}" "${options[@]}" "$@")
    previous=(--dependency="afterok:${id%%;*}")
    echo "$stage ${id%%;*}"
}

slice="--shard \$SLURM_ARRAY_TASK_ID/$shards" array=--array=0-$((shards - 1))
submit extract "$slice" "$array" "${gpu_options[@]}" # each slice runs detect and parts first
submit train "" --signal=B:TERM@60 "${gpu_options[@]}"
submit score "$slice" "$array" "${gpu_options[@]}"
submit evaluate ""
