# shellcheck shell=bash
# Sourced by the trials: a private machine, a rendered cohort, and a comparison of tables.

# Run the calling script again with its own network, processes and mounts. Nothing that it starts
# can be reached from outside, or outlive it.
isolate() {
    if [[ -z ${KI67DASK_TRIAL:-} ]]; then
        KI67DASK_TRIAL=$(mktemp -d)
        export KI67DASK_TRIAL
        trap 'rm -rf "$KI67DASK_TRIAL"' EXIT
        unshare --net --pid --mount-proc --kill-child bash "$0" "$@"
        exit
    fi
    cd "$KI67DASK_TRIAL" || exit
    export TMPDIR=$PWD
    ip link set lo up
}

# Render COUNT slides of SIDE pixels into slides/, and score them here into local/.
render_cohort() {
    mkdir slides
    python - "$@" <<'PYTHON'
import sys
from pathlib import Path

from ki67dask.synthetic.slide import render_slide

count, side = map(int, sys.argv[1:])
for seed in range(count):
    render_slide(Path(f"slides/case-{seed}.tif"), (side, side), seed=seed)
PYTHON
    ki67dask score slides --out local --workers 1
}

same_as_local() {
    diff local/scores.csv "$1/scores.csv"
    echo "PASSED: $1/scores.csv is the table of the local run."
}
