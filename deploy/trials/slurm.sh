#!/usr/bin/env bash
# Start a private one-node SLURM, and try ki67dask on it. Needs root, iproute2, and Debian's
# slurm-wlm and munge, whose own services and settings it leaves alone. Takes some minutes.
#
#   sudo env PATH="$PWD/.venv/bin:$PATH" deploy/trials/slurm.sh [COMMAND...]
#
# A COMMAND, such as bash, runs in place of the trials. Jobs last under a minute; on a fast machine,
# set SLIDES to more than 30 to see them replaced.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
source "$here/cohort.sh"
isolate "$@"

ip link add eth0 up type bridge # SLURM resolves no name on a machine with loopback alone.
ip address add 192.0.2.1/24 dev eth0
mkdir state spool
mknod gpu0 c 1 3 # a GPU in name only
echo "Name=gpu File=$PWD/gpu0" >gres.conf
export SLURM_CONF=$PWD/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=trial
SlurmctldHost=$(hostname -s)(192.0.2.1)
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$PWD/jobs.txt
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$(hostname -s) NodeAddr=192.0.2.1 CPUs=8 RealMemory=24000 Gres=gpu:1
PartitionName=compute Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL
PartitionName=closed Nodes=ALL State=DOWN
CONF
mungekey --keyfile=munge.key
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld -D 2>slurmctld.log &
slurmd -D 2>slurmd.log &
timeout 60 srun true
if (($#)); then
    "$@"
    exit
fi

recipe() { # for a partition
    printf '%s\n' '[slurm]' 'host = "192.0.2.1"' 'folder = "jobs"' 'poll_seconds = 2' \
        '[slurm.cpu]' "partition = '$1'" 'maximum = 2' 'walltime = "00:01:00"'
}
queue_empties() { timeout 60 bash -c 'while squeue --noheader | grep -q .; do sleep 1; done'; }

render_cohort "${SLIDES:-30}" 1500

recipe compute >recipe.toml
ki67dask score slides --out adaptive --cluster recipe.toml
same_as_local adaptive
queue_empties
echo "Jobs: $(find jobs -name '*.log' | wc -l)," \
    "of which reached their lifetime: $(grep -rl lifetime-reached jobs | wc -l)"

sbatch --wait --ntasks=2 "$here/../slurm/allocation.sbatch" slides --out allocation
same_as_local allocation

recipe closed >closed.toml
status=0
ki67dask score slides --out late --cluster closed.toml --timeout 10 || status=$?
((status == 2))
queue_empties
echo "PASSED: a start-up that timed out left no job."

env --default-signal=INT ki67dask score slides --out resumed --cluster recipe.toml &
timeout 600 bash -c 'until compgen -G "resumed/*/report.html"; do sleep 0.2; done'
kill -INT $!
status=0
wait $! || status=$?
((status == 130))
queue_empties
echo "PASSED: Ctrl-C left no job."
sbatch --wait "$here/../slurm/client.sbatch" slides --out resumed --cluster recipe.toml
same_as_local resumed
