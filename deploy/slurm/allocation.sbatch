#!/usr/bin/env bash
# A cluster of fixed size inside one allocation, where many small jobs are not welcome.
# Submit it from a folder that the nodes share. If it runs out of time, submit it again.
#
#   sbatch --ntasks=128 deploy/slurm/allocation.sbatch slides --out results
#SBATCH --job-name=ki67dask
#SBATCH --ntasks=32
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=1600M
#SBATCH --time=04:00:00
set -euo pipefail

private=$(mktemp -d "$PWD/.ki67dask-XXXXXXXX")
trap 'rm -rf "$private"; jobs -pr | xargs -r kill' EXIT
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
    -subj /CN=ki67dask -keyout "$private/tls.key" -out "$private/tls.crt"
tls=(--tls-ca-file="$private/tls.crt" --tls-cert="$private/tls.crt" --tls-key="$private/tls.key")

# A worker has one thread, and keeps the memory that a network's layers reuse.
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

dask scheduler --protocol=tls --host="$(hostname)" --port=0 "${tls[@]}" \
    --scheduler-file="$private/scheduler.json" --dashboard-address=127.0.0.1:0 \
    --preload=ki67dask.cluster.dashboard &
srun dask worker --scheduler-file="$private/scheduler.json" "${tls[@]}" --nthreads=1 \
    --memory-limit=0 --death-timeout=120 --no-dashboard --dashboard-address=127.0.0.1:0 &

ki67dask score "$@" --scheduler="$private/scheduler.json" "${tls[@]}" --timeout=300
