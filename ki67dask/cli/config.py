"""A command's options from a TOML file. The command line overrides them."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from ki67dask.errors import UsageError
from ki67dask.storage.locations import beside

# Paths in the file are relative to it.
_PATHS = {"out", "roi", "tma", "model", "cell_types", "cluster", "performance_report"}
_PATHS |= {"tls_ca_file", "tls_cert", "tls_key"}


def _load(context: Context, path: Path | None) -> None:
    if path is None:
        return
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}); check the path.") from error
    except ValueError as error:
        raise UsageError(
            f"{path} is not TOML in UTF-8 ({error}); write lines such as mpp = 0.25 and "
            "model = 'lab.safetensors'."
        ) from error
    options: dict[str, Any] = {option.name or "": option for option in context.command.params}
    del options["config"], options["inputs"]
    defaults: dict[str, Any] = {}
    problems = []
    for key, value in given.items():
        name = key.lower().replace("-", "_")
        if name not in options:
            close = get_close_matches(name, options, 1)
            hint = f"did you mean {close[0]}?" if close else "use the names in --help."
            problems.append(f"  {key} is not an option; {hint}")
        elif name in defaults:
            problems.append(f"  {key} is given twice.")
        elif isinstance(value, list | dict) and not options[name].multiple:
            problems.append(f"  {key} takes one value.")
        elif options[name].multiple:
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            defaults[name] = list(map(str, values if isinstance(values, list) else [values]))
        elif name in _PATHS or (name == "scheduler" and str(value).endswith(".json")):
            text = str(Path(value).expanduser() if str(value).startswith("~/") else value)
            defaults[name] = str(beside(path.absolute().parent, text))
        else:
            defaults[name] = str(value)  # as if typed, so that k = 6.5 is refused and not rounded
    if problems:
        raise UsageError("\n".join([f"{path} needs correcting:", *problems]))
    context.default_map = defaults


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        callback=_load,
        is_eager=True,
        help="A TOML file of these options, such as: mpp = 0.25",
    ),
]
