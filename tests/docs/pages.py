"""The manual's pages, as Markdown tokens and as commands."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from ki67dask.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = get_command(app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@cache
def tokens(page):
    """All of a page's tokens in order, those inside a line included."""
    outer = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for one in outer for token in (one, *(one.children or ()))]


def blocks(page):
    """Each block of code, as (language, text). An indented one has no language."""
    return [(t.info, t.content) for t in tokens(page) if t.type in ("fence", "code_block")]


def spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def commands(block):
    """Each command of a shell block, as (words, comment)."""
    lines = (re.split(r"\s+# ", line) for line in block.replace("\\\n", "").splitlines())
    return [(shlex.split(line), " ".join(comment)) for line, *comment in lines if line]


def page_commands(page):
    return [words for kind, text in blocks(page) if kind == "sh" for words, _ in commands(text)]


def subcommand(words):
    """The command that `words` begin with, and the words after its name."""
    command, rest = PROGRAM, list(words)
    while rest and rest[0] in getattr(command, "commands", ()):
        command = command.commands[rest.pop(0)]
    return command, rest
