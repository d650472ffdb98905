"""Reading a pipeline file: its jobs, where each writes, and what each reads of the others."""

import posixpath
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from geobatch.errors import SettingsError, suggest
from geobatch.io import Location, PathLike, absolute, locate, paths_relative_to
from geobatch.jobs import KINDS, job_type
from geobatch.settings import Value

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

_SHARED = ("output", "features")


@dataclass(frozen=True)
class PipelineFile:
    file: Location
    document: dict[str, Any]

    @classmethod
    def read(cls, path: PathLike) -> Self:
        file = locate(path)
        try:
            return cls(file, tomllib.loads(file.read().decode("utf-8-sig")))
        except FileNotFoundError, IsADirectoryError, NotADirectoryError:
            raise SettingsError(f"There is no pipeline file at {file}. Check the path.") from None
        except UnicodeDecodeError:
            raise SettingsError(f"{file} is not UTF-8 text, as TOML must be. Save it so.") from None
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(f"{file} is not valid TOML: {error}.") from None

    @property
    def has_steps(self) -> bool:
        return "steps" in self.document

    def outputs(self, output: PathLike | None = None) -> list[str]:
        """Return each job's store. With steps, `output` is the folder that they are put in."""
        with self._blamed():
            if not self.has_steps:
                if not isinstance(path := output or self.document.get("output"), str):
                    raise SettingsError("It has no output. Name the store with -o.")
                return [absolute(path)]
            written = [step["output"] for step in self._steps()]
            with paths_relative_to(self._output_folder(output)):
                outputs = [locate(path).url for path in written]
            if output and all(map(_is_absolute, written)):
                raise SettingsError(
                    f"No step would write into {absolute(output)}, since each has a full path as "
                    "its output. Make those relative, or leave the folder out."
                )
            places = [locate(path).resolved().url for path in outputs]
            for (one, first), (other, second) in combinations(enumerate(places, 1), 2):
                if is_within(first, second) or is_within(second, first):
                    raise SettingsError(
                        f"Steps {one} and {other} both write into {min(first, second)}. "
                        "Give each an output of its own."
                    )
            return outputs

    def jobs(self, output: PathLike | None = None) -> list["Job"]:
        beside_file = self.file.url.rpartition("/")[0]
        if not self.has_steps:
            with self._blamed(), paths_relative_to(beside_file):
                return [_job(self.document, also=("steps",))]
        outputs, steps, jobs = self.outputs(output), self._steps(), []
        written = [posixpath.normpath(step["output"]) for step in steps]
        folder = self._output_folder(output)

        def folder_of(path: str) -> str:
            is_output = any(_matches(posixpath.normpath(path), one) for one in written)
            return folder if is_output else beside_file

        for index, step in enumerate(steps):
            with self._blamed(f", step {index + 1}"):
                with paths_relative_to(folder_of):
                    jobs.append(job := _job(step | {"output": outputs[index]}))
                job.target(None)
                for later in outputs[index:]:
                    if reads(job, later):
                        writer = (
                            "it writes itself" if later == job.output else "a later step writes"
                        )
                        raise SettingsError(
                            f"It reads {later}, which {writer}. "
                            "A step can read only the outputs of the steps above it."
                        )
        return jobs

    def _steps(self) -> list[dict[str, Any]]:
        steps = self.document["steps"]
        if not (steps and isinstance(steps, list) and all(isinstance(s, dict) for s in steps)):
            raise SettingsError("Begin each step with [[steps]], in double brackets.")
        if stray := self.document.keys() - {"steps", "output"}:
            raise SettingsError(
                f"{min(stray)!r} is outside of the steps. Put it inside one: below [[steps]], "
                f"a table's heading begins with steps, as in [steps.{min(stray)}]."
            )
        for number, step in enumerate(steps, 1):
            if not (step.get("output") and isinstance(step["output"], str)):
                raise SettingsError(f'Step {number} needs an output, as in output = "out.zarr".')
        return steps

    def _output_folder(self, given: PathLike | None) -> str:
        if not (folder := given or self.document.get("output")):
            return absolute(".")
        if not given and not isinstance(folder, str):
            raise SettingsError("The output above the steps must be a folder's path or URL.")
        if (place := locate(folder)).name.lower().endswith(".zarr"):
            raise SettingsError(
                f"Each step writes a store of its own, so {place.name} cannot be the output of "
                "them all. Give a folder to put them in."
            )
        return place.url

    @contextmanager
    def _blamed(self, part: str = "") -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            raise SettingsError(f"{self.file.name}{part}: {error}") from None


def reads(settings: Any, store: str) -> bool:
    """Tell whether any path among some settings leads to a store."""
    if isinstance(settings, Value):
        settings = settings.model_dump()
    if isinstance(settings, dict):
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        return any(reads(item, store) for item in settings)
    if not (isinstance(settings, str) and _is_absolute(settings)):
        return False
    return _matches(_real(settings), _real(store))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _matches(path: str, store: str) -> bool:
    """Tell whether a path is the store, a part of it, or a pattern that takes it in."""
    return is_within(path, store) or PurePosixPath(store).full_match(path)


def _is_absolute(path: str) -> bool:
    return "://" in path or path.startswith(("/", "~")) or path[1:3] == ":/"


def _real(path: str) -> str:
    return path if "://" in path else locate(path).resolved().url


def _job(document: dict[str, Any], also: tuple[str, ...] = ()) -> "Job":
    known = (*_SHARED, *KINDS, *also)
    for key in document:
        if key not in known:
            raise SettingsError(f"{key!r} is no key of a pipeline. {suggest(key, known)}")
    kinds = [kind for kind in KINDS if kind in document]
    if len(kinds) != 1 or not isinstance(document[kinds[0]], dict):
        tables = ", ".join(f"[{kind}]" for kind in KINDS)
        what = "pipeline" if also else "step"
        raise SettingsError(f"A {what} has exactly one of the tables {tables}.")
    shared = {key: document[key] for key in _SHARED if key in document}
    if twice := shared.keys() & document[kinds[0]].keys():
        raise SettingsError(f"{min(twice)} is given twice. Keep the one at the top level.")
    return job_type(kinds[0])(**document[kinds[0]], **shared)
