"""The catalogue of encoders, from their own declarations."""

import inspect
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from geobatch.cli.options import AsJson, show
from geobatch.encoders import encoder_class, encoder_names


def encoders(name: str | None = None, /, *, as_json: AsJson = False) -> None:
    """List the encoders, or describe one.

    Parameters
    ----------
    name
        The encoder whose parameters to show.
    """
    if name is None:
        summaries = {name: _about(name).partition("\n")[0] for name in encoder_names()}
        show(_columns(summaries), summaries, as_json=as_json)
        return
    fields = encoder_class(name).model_fields
    parameters = {key: _parameter(field) for key, field in fields.items() if field.repr}
    lines = {key: _spell(**parameter) for key, parameter in parameters.items()}
    document = {"name": name, "description": _about(name), "parameters": parameters}
    show(f"{_about(name)}\n\n{_columns(lines)}", document, as_json=as_json)


def _about(name: str) -> str:
    return inspect.cleandoc(encoder_class(name).__doc__ or "")


def _parameter(field: FieldInfo) -> dict[str, Any]:
    return {
        "description": field.description or "",
        "choices": get_args(field.annotation) if get_origin(field.annotation) is Literal else (),
        "required": field.is_required(),
        "default": None if field.is_required() else field.get_default(call_default_factory=True),
    }


def _spell(description: str, choices: tuple[Any, ...], required: bool, default: Any) -> str:
    parts = [description]
    if choices:
        parts.append(f"One of {', '.join(map(str, choices))}.")
    if required or default is not None:
        parts.append("Required." if required else f"Default: {default}.")
    return " ".join(parts)


def _columns(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{key:{width}}  {text}" for key, text in rows.items())
