"""A settings field as a command's option, and the option's text as the field's value."""

import csv
import inspect
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import wraps
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from geobatch.errors import SettingsError
from geobatch.readers.options import TableOptions

Command = Callable[..., None]


def _as_option(name: str, field: FieldInfo) -> inspect.Parameter:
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


def with_options(
    fields: Mapping[str, FieldInfo], omit: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Turn a command's `**given` into an option for each field that it does not declare itself.

    The command gets those that the user has set, each as its field takes it.
    """

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        # Only a job with a `path` takes paths, and its field describes them.
        own = [option for option in own if option.name != "path"]
        taken = {*omit, *(option.name for option in own)}
        added = {name: field for name, field in fields.items() if name not in taken}

        @wraps(command)
        def converted(*arguments: Any, **given: Any) -> None:
            for name in added.keys() & given.keys():
                if (value := given.pop(name)) is not None:
                    given[name] = _as_setting(name, added[name], value)
            command(*arguments, **given)

        # The options for reading a table are rarely needed, so help shows them last.
        names = sorted(added, key=TableOptions.model_fields.__contains__)
        options = [*own, *(_as_option(name, added[name]) for name in names)]
        options.sort(key=lambda option: (option.kind, option.default is not option.empty))
        # These two are where Cyclopts finds a command's options.
        converted.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        converted.__annotations__ = {option.name: option.annotation for option in options}
        return converted

    return decorate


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


def _as_setting(name: str, field: FieldInfo, value: Any) -> Any:
    if name == "features":
        from geobatch.encoders.recipes import name_features

        return name_features(map(parse_encoder, value))
    if not isinstance(value, list):
        return value
    items = [item for row in csv.reader(value) for item in row]
    return (
        _pairs(items, "--" + name.replace("_", "-")) if dict in _shapes(field.annotation) else items
    )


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
