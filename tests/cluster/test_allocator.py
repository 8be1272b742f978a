import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource, numpy
from ki67dask.cluster.allocator import keep_freed_memory
keep_freed_memory()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(100):
    numpy.ones(2**20, "u1")
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(("threshold", "kept"), [("65536", True), ("0", False)])
def test_dasks_default_is_replaced_and_a_users_choice_is_not(threshold, kept):
    others = {name: text for name, text in os.environ.items() if not name.startswith("MALLOC_")}
    environment = others | {"MALLOC_TRIM_THRESHOLD_": threshold}
    faults = int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))
    assert (faults < 1000) == kept
