"""Running a job: from a pipeline file, or from options that its own fields declare."""

import csv
import inspect
import re
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from geobatch.cli.options import AsJson, Cluster, Flag, Output, Overwrite, show
from geobatch.errors import SettingsError
from geobatch.jobs import KINDS, job_type
from geobatch.jobs.base import Job
from geobatch.jobs.features import name_features
from geobatch.pipeline import load_pipeline


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunOptions(Cluster):
    output: Output = None
    overwrite: Overwrite = False
    dry_run: Flag = False
    """Describe the store and estimate its size and time. Write nothing."""
    as_json: AsJson = False


def run(pipeline: str, /, *, options: RunOptions = RunOptions()) -> None:
    """Run a pipeline file. If it is interrupted, the same command resumes it.

    Parameters
    ----------
    pipeline
        A TOML file.
    """
    _execute(load_pipeline(pipeline), options)


def _execute(job: Job, options: RunOptions) -> None:
    start = time.monotonic()
    if options.dry_run:
        report = job.plan(measure=True)
    else:
        target = job.target(options.output)
        with options.connected() as client:
            store = job.write(target, client, options.workers, options.overwrite, progress=True)
        report = store.report()
        print(f"{target} is complete ({time.monotonic() - start:.1f} s).", file=sys.stderr)
    show(report, report.to_dict(), as_json=options.as_json)


def __getattr__(kind: str) -> Callable[..., None]:
    """Give each kind of job its one-line command, with an option for each of its fields."""
    if kind not in KINDS:
        raise AttributeError(kind)
    job = job_type(kind)
    fields = {name: field for name, field in job.model_fields.items() if name != "output"}

    def command(*path: str, options: RunOptions = RunOptions(), **given: Any) -> None:
        settings = {
            name: _setting(name, fields[name], value)
            for name, value in given.items()
            if value is not None
        }
        if path:
            settings["path"] = path[0] if len(path) == 1 else path
        _execute(job(**settings), options)

    shared = inspect.signature(command).parameters["options"]
    own = sorted((_option(*field) for field in fields.items()), key=lambda option: option.kind)
    command.__signature__ = inspect.Signature([*own, shared])  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in (*own, shared)}
    command.__doc__ = inspect.cleandoc(job.__doc__ or "").partition("\n")[0]
    return command


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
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


def _setting(name: str, field: FieldInfo, value: Any) -> Any:
    if name == "features":
        return name_features(map(_parse_encoder, value))
    if not isinstance(value, list):
        return value
    items = [item for row in csv.reader(value) for item in row]
    return _pairs(items, f"--{name}") if dict in _shapes(field.annotation) else items


def _parse_encoder(text: str) -> tuple[str | None, dict[str, Any]]:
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
        return text
