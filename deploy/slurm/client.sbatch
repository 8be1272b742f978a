#!/usr/bin/env bash
# Run the client and its scheduler as a job, where a login node may not be used for long.
# The nodes must be allowed to submit jobs. If this one runs out of time, submit it again.
#
#   sbatch deploy/slurm/client.sbatch slides --out results --cluster recipe.toml
#SBATCH --job-name=ki67dask-client
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@60

exec ki67dask score "$@"
