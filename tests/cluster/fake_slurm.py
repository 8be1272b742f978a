"""sbatch, squeue and scancel in one program. Jobs are real processes, with a file each.

The partition `closed` keeps its jobs pending, and `unknown` is refused.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from re import search


def running(pid_file):
    with suppress(OSError):
        stat = Path(f"/proc/{pid_file.read_text()}/stat").read_text()
        return stat.rpartition(")")[2].split()[0] != "Z"
    return False


def queue(state):
    """The state of each job that has not ended, by number."""
    pending = {path.stem: "PENDING|PartitionDown" for path in state.glob("*.pending")}
    return pending | {path.stem: "RUNNING|None" for path in state.glob("*.pid") if running(path)}


def sbatch(state, arguments):
    text = sys.stdin.read()
    if "#SBATCH -p unknown" in text:
        sys.exit("sbatch: error: invalid partition specified: unknown")
    script = state / f"{len(list(state.glob('*.sh'))) + 1}.sh"
    script.write_text(text)
    if "#SBATCH -p closed" in text:
        script.with_suffix(".pending").touch()
    else:
        with Path(search('#SBATCH --output="(.*)"', text)[1]).open("w") as log:
            job = subprocess.Popen(["bash", script], stdout=log, stderr=log, start_new_session=True)
        script.with_suffix(".pid").write_text(str(job.pid))
    print(f"{script.stem};cluster")


def squeue(state, arguments):
    for number, status in queue(state).items():
        print(f"{number}|{status}")


def scancel(state, arguments):
    for number in queue(state):
        name = search("#SBATCH -J (.*)", (state / f"{number}.sh").read_text())[1]
        if number in arguments or f"--name={name}" in arguments:
            (state / f"{number}.pending").unlink(missing_ok=True)
            with suppress(OSError):
                os.killpg(int((state / f"{number}.pid").read_text()), signal.SIGKILL)
            (state / f"{number}.pid").unlink(missing_ok=True)


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), sys.argv[3:])
