import subprocess
import sys
from pathlib import Path

import pytest

from ki67dask.cluster import recipe as recipes
from ki67dask.cluster.recipe import read_recipe
from ki67dask.errors import UsageError

EXAMPLES = Path(__file__).parents[2] / "deploy" / "recipes"


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "recipe.toml").write_text(text)
        return read_recipe(tmp_path / "recipe.toml")

    return run


def test_the_examples_say_how_large_they_grow():
    found = {path.stem: read_recipe(path) for path in EXAMPLES.iterdir()}
    assert {
        name: (each.cpu.maximum * each.cpu.workers, bool(each.gpu)) for name, each in found.items()
    } == {
        "slurm": (160, False),
        "slurm-gpu": (64, True),
        "kubernetes": (64, True),
    }


def test_every_problem_is_reported_at_once(read):
    with pytest.raises(UsageError) as caught:
        read("""
            [slurm]
            acount = "lab"
            port = true
            [slurm.cpu]
            minimum = 3
            maximum = 2
            walltime = 01:00:00
            [slurm.gpu]
            workers = 2
            worker_gib = nan
        """)
    lines = [line.strip() for line in str(caught.value).splitlines()[1:]]
    assert sorted(line.split()[0].removeprefix("slurm.") for line in lines) == [
        *("acount", "cpu.maximum", "cpu.walltime", "gpu.worker_gib", "gpu.workers", "port")
    ]
    assert "slurm.acount is not known; did you mean account?" in lines


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "either a .slurm. or a .kubernetes."),
        ("[slurm]\n[kubernetes]", "either a .slurm. or a .kubernetes."),
        ("slurm: {}", "is not TOML"),
        ("slurm = 3", "slurm must be a table"),
        ("[slurm]\n[cpu]", "cpu is not known"),
        ("[slurm.cpu]\nminimum = 0", "minimum must be a whole number from 1"),
        ("[slurm.cpu]\nwalltime = '00:00:59'", "at least a minute"),
        ('[slurm.cpu]\npartition = "a\\ndate"', "partition must be a name"),
        ('[slurm.cpu]\noptions = ["--qos=a\\ndate"]', "options must be a list"),
        ("[slurm.cpu]\noptions = ['--time=5']", "cannot hold --time=5"),
        ("[slurm]\nshell_lines = 'module load x'", "shell_lines must be a list"),
        ("[slurm]\nfolder = 'a%j'", "sbatch cannot take"),
        ("[kubernetes]", "image is missing"),
        ("[kubernetes]\nimage = 'a'\nvolumes = {data = 'slides'}", "an absolute path"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_reason(read, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        read(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read the recipe .*gone\.toml"):
        read_recipe(tmp_path / "gone.toml")


def test_a_missing_extra_says_how_to_install_it(read, monkeypatch):
    monkeypatch.setattr(recipes, "find_spec", lambda name: name != "dask_jobqueue")
    with pytest.raises(UsageError, match=r"pip install '\.\[slurm\]'"):
        read("[slurm]")


def test_walltime_counts_days_and_the_folder_is_relative_to_the_recipe(read, tmp_path):
    recipe = read("[slurm]\nfolder = 'jobs'\n[slurm.cpu]\nwalltime = '1-02:03:04'")
    assert (recipe.cpu.walltime_seconds, recipe.folder) == (93784, str(tmp_path / "jobs"))


def test_reading_a_recipe_does_not_wait_for_dask():
    script = (
        "import pathlib, sys, ki67dask.cluster.join, ki67dask.cluster.start\n"
        "ki67dask.cluster.recipe.read_recipe(pathlib.Path(sys.argv[1]))\n"
        "sys.exit('distributed' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, EXAMPLES / "slurm.toml"], check=True)
