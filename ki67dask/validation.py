"""pydantic's errors in our words. A field's `description` completes the sentence "It must be"."""

from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError


def list_problems(error: ValidationError, model: Any) -> dict[str, str]:
    """What is wrong with each field of a pydantic model or dataclass, by its dotted name."""
    problems = {}
    for one in error.errors():
        names, fields, reason = [], model.__pydantic_fields__, ""
        for name in map(str, one["loc"]):
            names.append(name)
            if name not in fields:
                near = get_close_matches(name, fields, n=1)
                hint = f"did you mean {near[0]}?" if near else f"use {', '.join(sorted(fields))}."
                reason = f"is not known; {hint}"
                break
            field = fields[name]
            state = "is missing; it must be" if one["type"] == "missing" else "must be"
            reason = f"{state} {field.description or 'a table'}."
            kinds = (field.annotation, *get_args(field.annotation))
            tables = [kind for kind in kinds if hasattr(kind, "__pydantic_fields__")]
            if not tables:
                break
            fields = tables[0].__pydantic_fields__
        if one["type"] == "value_error":  # from a validator of ours
            reason = f"{one['ctx']['error']}."
        if one["type"] != "default_factory_not_called":
            problems[".".join(names)] = reason
    return problems
