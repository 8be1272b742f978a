"""What the manual names exists, and what exists is in the manual."""

import re
import tomllib
from dataclasses import fields
from urllib.parse import unquote

import pytest

import ki67dask
from ki67dask.scoring.row import COLUMNS
from tests.docs.pages import (
    PAGES,
    PROGRAM,
    ROOT,
    each_page,
    page_commands,
    spans,
    subcommand,
    tokens,
)

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
SCRIPT = re.compile(r"\b(benchmarks|pipelines)[./](\w+)")
OTHER_PROGRAMS = ("pip ", "micromamba ")
OTHER_OPTIONS = {"--nthreads", "--resources", "--preload"}  # of `dask`


def code(page):
    return spans(page) + [" ".join(words) for words in page_commands(page)]


def links(page):
    found = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [link for link in found if link and "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    listed = tokens(page)
    titles = [listed[n + 1].content for n, t in enumerate(listed) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def options_of(command):
    """Those of its subcommands too."""
    own = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    below = map(options_of, getattr(command, "commands", {}).values())
    return {name for name in own.union(*below) if name.startswith("--")} | {"--help"}


def script_options(text):
    """Those of the scripts that `text` names."""
    paths = (ROOT / folder / f"{name}.py" for folder, name in SCRIPT.findall(text))
    texts = (path.read_text("utf-8") for path in paths if not path.with_suffix("").is_dir())
    return {name for text in texts for name in re.findall(r'"(--[\w-]+)"', text)}


@each_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        assert not anchor or unquote(anchor) in anchors(target), link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) <= linked


@each_page
def test_options_exist(page):
    """An option must be that of the command or script before it; alone, of any of ours."""
    anywhere = options_of(PROGRAM) | script_options(" ".join(code(page))) | OTHER_OPTIONS
    for text in code(page):
        command, _ = subcommand(text.removeprefix("ki67dask ").split())
        known = options_of(command) if command is not PROGRAM else script_options(text) or anywhere
        assert text.startswith(OTHER_PROGRAMS) or set(OPTION.findall(text)) <= known, text


@each_page
def test_files_targets_and_extras_exist(page):
    text = "\n".join(code(page))
    for path in re.findall(r"(?<![\w./])(?:benchmarks|deploy|docs|pipelines|tests)/[\w./-]*", text):
        assert (ROOT / path).exists(), path
    for path in re.findall(r"(?m)^\w+/[\w/]+\.py$", text):
        assert (ROOT / path).exists() or (ROOT / "ki67dask" / path).exists(), path
    for target in re.findall(r"(?m)^make ([\w-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"pip install .*\[(.+)\]", text):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])


def options_without_help(command):
    below = map(options_without_help, getattr(command, "commands", {}).values())
    own = {option.opts[0] for option in command.params if not option.help}
    return {name for name in own.union(*below) if name.startswith("--")}


def test_every_option_has_help():
    assert not options_without_help(PROGRAM)


def test_every_public_name_is_on_the_api_page():
    named = {span.partition("(")[0] for span in spans(ROOT / "docs" / "api.md")}
    assert set(ki67dask.__all__) <= named


@pytest.mark.parametrize("kind", [ki67dask.Settings, ki67dask.Remote])
def test_every_setting_is_in_its_docstring(kind):
    described = ", ".join(re.findall(r"(?m)^ *([\w, ]+) : ", kind.__doc__)).split(", ")
    assert {field.name for field in fields(kind)} <= set(described)


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES[1:]) <= 14_000


def test_every_column_of_the_scores_is_described():
    assert set(COLUMNS) <= set(spans(ROOT / "docs" / "outputs.md"))
