"""The manual's examples work: each page's in order, starting from the inputs alone.

A path in a command's comment must exist afterwards, and a `toml` block is saved under the name on
its first line. A command that cannot run here must be listed below.
"""

import doctest
import inspect
import re
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from urllib.request import urlopen

import pytest

import ki67dask
from ki67dask.cli.main import main
from ki67dask.cluster.recipe import read_recipe
from tests.docs.inputs import write_inputs
from tests.docs.pages import PAGES, blocks, commands, page_commands, subcommand
from tests.he.classifiers import (
    dotted_patches,
    save_brightness_classifier,
    save_dataset,
    save_random_weights,
)
from tests.slides.writers import svs

# Commands are named by their first words. These are parsed by the real command line, and not run.
ONLY_PARSED = (
    "ki67dask demo",  # slow, and tests/cli runs it
    "ki67dask score slides --out results --cluster",
    "ki67dask score slides --out results --scheduler",
    "ki67dask score s3://",
)
# These are not ours, or are slow. test_references.py checks the files and options that they name.
NOT_RUN = (
    *("make ", "pip install ", "python3 -m venv ", "source ", "export AWS_"),
    *("python benchmarks/", "python -m benchmarks."),
)
# These are run with more options, which make the job smaller.
SHORTENED = {
    "ki67dask he dataset": ["--patch-px", "64"],
    "ki67dask train": ["--steps", "2"],
    "ki67dask he train": ["--epochs", "1", "--weights", "random.safetensors"],
}


def begins(words, start):
    return " ".join(words).startswith(start)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.fixture
def folder(inputs, client, monkeypatch, tmp_path):
    """A user's folder. Runs in it share one cluster, and the viewer ends once it has answered."""

    def look(viewer):
        with urlopen(f"{viewer.url}slides") as reply:
            assert b'"scored"' in reply.read()

    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "ki67dask.cohort.workers.local_cluster", lambda *_, **__: nullcontext(client)
    )
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    monkeypatch.setattr(f"{ki67dask.view.__module__}.Viewer.wait", look)
    monkeypatch.setattr(sys, "argv", [])
    return tmp_path


def run(words, comment):
    if begins(words, NOT_RUN):
        return
    assert words[0] == "ki67dask", f"{words} cannot be run; list it in NOT_RUN"
    if begins(words, ONLY_PARSED):
        command, rest = subcommand(words[1:])
        recipe = command.make_context(command.name, rest).params.get("cluster")
        if recipe:
            read_recipe(Path(recipe))
        return
    more = [word for start, added in SHORTENED.items() if begins(words, start) for word in added]
    sys.argv[:] = words + more
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code, words
    for promised in re.findall(r"\w+/[\w/]+\.\w+", comment):
        assert Path(promised).is_file(), words


def prepare_he(folder):
    """A data set with both classes in each split takes minutes to render."""
    save_dataset(folder / "dataset", *dotted_patches())
    save_random_weights(folder / "random.safetensors")
    svs(folder / "he.svs", ki67dask.open_slide("he.svs").read())  # at that set's pixel size


def save_toml(page):
    """Each block goes in the file that its first line names, for a command of the page to read."""
    for text in (text for language, text in blocks(page) if language == "toml"):
        name = re.match(r"# (\S+\.toml)\n", text)[1]
        assert any(name in words for words in page_commands(page))
        Path(name).write_text(text, "utf-8")


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_a_pages_examples_run(page, folder):
    save_toml(page)
    variables = {}
    for language, text in blocks(page):
        if language == "sh":
            for words, comment in commands(text):
                if begins(words, "ki67dask he train"):
                    shutil.rmtree(folder / "dataset")
                    prepare_he(folder)
                run(words, comment)
        elif language == "python":
            exec(compile(text, page.name, "exec"), variables)
        else:
            assert language in ("text", "toml")
    for name in ("scores.csv", "regions.csv", "predictions.csv"):
        for table in folder.glob(f"*/{name}"):
            assert not re.search("no_score|no_prediction|failed", table.read_text()), table


@pytest.mark.parametrize("name", ki67dask.__all__)
def test_each_public_function_has_an_example_that_runs(name, folder):
    public = getattr(ki67dask, name)
    assert inspect.isclass(public) or ">>>" in public.__doc__
    if name in ("he_train", "he_predict"):
        prepare_he(folder)
        save_brightness_classifier(folder / "he.safetensors", min_cover=0.2)
    runner = doctest.DebugRunner(verbose=False)
    for example in doctest.DocTestFinder().find(public, globs={"ki67dask": ki67dask}):
        runner.run(example)


@pytest.mark.parametrize("start", [*ONLY_PARSED, *SHORTENED])
def test_a_listed_command_is_still_in_the_manual(start):
    assert any(begins(words, start) for page in PAGES for words in page_commands(page))
