import shutil
import subprocess
import sys
from zipfile import ZipFile

from tests.docs.pages import ROOT


def test_a_wheel_holds_every_file_of_the_package(tmp_path):
    # From a copy, since setuptools also takes what an editable install's egg-info lists.
    package = tmp_path / "ki67dask"
    shutil.copytree(ROOT / "ki67dask", package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {tmp_path / name for name in wheel.namelist() if name.startswith("ki67dask/")}
    assert held == {path for path in package.rglob("*") if path.is_file()}
    assert package / "viewer/page/openseadragon-LICENSE.txt" in held
