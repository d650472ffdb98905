"""A settings field as a command's option, and the option's text as the field's value."""

import csv
import inspect
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from geobatch.errors import SettingsError
from geobatch.jobs.features import name_features


def as_option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Options are taken as text: the job itself converts and checks them, as for a pipeline."""
    text = field.description or ""
    if name == "path":
        annotation = Annotated[str, Parameter(help=text, required=True)]
        return inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL, annotation=annotation)
    if not field.is_required() and field.default not in (None, False, (), {}):
        text += f" [default: {field.default}]"
    kind: Any
    shapes, parameter = set(_shapes(field.annotation)), Parameter(help=text, negative="")
    if name == "features":
        text = "An encoder, as [VARIABLE=]ENCODER[:KEY=VALUE,...]. Repeat it for several."
        kind, parameter = list[str], Parameter(name=("--encoder", "-e"), help=text, negative="")
    elif bool in shapes:
        kind, parameter = bool, parameter if field.default is False else Parameter(help=text)
    elif shapes & {tuple, list, dict} and str not in shapes:
        text += " Each is NAME=VALUE." if dict in shapes else ""
        kind, parameter = list[str], Parameter(help=text, consume_multiple=True, negative="")
    else:
        kind = str
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else None,
        annotation=Annotated[kind | None, parameter],
    )


def declare(command: Callable[..., None], options: Sequence[inspect.Parameter]) -> None:
    """Give a command these parameters, which is where Cyclopts finds its options."""
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in options}


def _shapes(annotation: Any) -> Iterator[Any]:
    """Yield the outermost type of each alternative in an annotation."""
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _shapes(get_args(annotation)[0])
    elif origin in (Union, UnionType):
        for alternative in get_args(annotation):
            yield from _shapes(alternative)
    else:
        yield origin or annotation


def as_setting(name: str, field: FieldInfo, value: Any) -> Any:
    if name == "features":
        return name_features(map(parse_encoder, value))
    if not isinstance(value, list):
        return value
    items = [item for row in csv.reader(value) for item in row]
    return _pairs(items, f"--{name}") if dict in _shapes(field.annotation) else items


def parse_encoder(text: str) -> tuple[str | None, dict[str, Any]]:
    head, _, tail = text.partition(":")
    variable, _, encoder = head.rpartition("=")
    items = re.split(r",\s*(?=\w+=)", tail) if tail else []
    parameters = {key: _toml_value(value) for key, value in _pairs(items, encoder).items()}
    return variable or None, {**parameters, "encoder": encoder}


def _pairs(items: list[str], owner: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise SettingsError(f"{owner} cannot take {item!r}. Write it as NAME=VALUE.")
    return dict(item.split("=", 1) for item in items)


def _toml_value(text: str) -> Any:
    """Read a value as a pipeline file would, except that text needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if listed := re.fullmatch(r"\[([^\[\]]*)\]", text):
            return [_toml_value(item.strip()) for item in listed[1].split(",")]
        return text
