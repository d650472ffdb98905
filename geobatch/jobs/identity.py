"""Whether a store holds a given job, judged by what the job means and not by how it is spelt."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from geobatch.digests import code_digest, is_installed
from geobatch.encoders.recipes import encoder_class
from geobatch.errors import SettingsError
from geobatch.io import StorageOptions, locate
from geobatch.jobs import job_type, revisions
from geobatch.runtime.payload import encoder_recipes
from geobatch.store.claim import Difference
from geobatch.store.documents import with_state
from geobatch.store.reading import Store
from geobatch.store.recipe import REVISION, Recipe, changed_input, describe_inputs, differing
from geobatch.store.run import Run
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

# What an encoder over vectors finds out from its source, unless the user has given it.
_SETTLED = {"input", "names", "codes", "classes"}


def changed_encoder(run: Run, stored: Mapping[str, Any]) -> str | None:
    """Say which encoder gives other values than when the run's recipe was stored, if one does."""
    is_own = False
    for recipe in encoder_recipes(stored["settings"]):
        name, kind = recipe["encoder"], encoder_class(recipe["encoder"])
        if (before := recipe["revision"]) != kind.revision:
            return f"it has the values of {name} revision {before}, and this is {kind.revision}"
        if name in stored["code"] and stored["code"][name] != code_digest(kind):
            return f"the code of the encoder {name}, or a value that it uses, has changed"
        is_own |= not is_installed(kind)
    stale = is_own and run.planned and revisions.stale_feature(run)
    return f"the encoder of {stale} gives other values now" if stale else None


def job_from_files(store: Store, storage_options: StorageOptions) -> "Job | None":
    """Make a store's job afresh, unless its input was in memory or has changed."""
    settings = _without(store.recipe["settings"], _is_content)
    if _without(settings, _is_digest) != settings:
        return None
    job = job_type(store.recipe["job"])(**with_state(settings, store.run.folder))
    job = job.loaded(storage_options)
    unchanged = describe_inputs(job.input_files(storage_options)) == store.recipe["inputs"]
    return job if unchanged else None


@dataclass(frozen=True)
class Rerun:
    """A job that is about to run where a store stands already."""

    job: "Job"
    recipe: Recipe
    storage_options: StorageOptions
    may_change: Callable[[str], bool] = lambda _: False
    """Tells the inputs whose content does not count, as an earlier step has rebuilt them."""
    unsettled: bool = False
    """Whether the encoders lack what a source that is still to be built will tell them."""

    def difference(self, run: Run) -> Difference | None:
        """Return None if the run's work is this job's, so that it can be kept."""
        if reason := self.other_request(run):
            return Difference(reason)
        if not run.has_recipe:
            return None
        stored = run.recipe()
        reason = changed_encoder(run, stored)
        if not reason and stored["revision"] != REVISION:
            reason = self.changed_values(run)
        return Difference(reason, outdated=True) if reason else None

    def other_request(self, run: Run) -> str | None:
        """Say how the run's settings or input differ from this job's, if they do."""
        if self.recipe.has_built(run.fingerprint):
            return None
        if not run.has_recipe:
            return "it has only just begun"
        return next(self._other_requests(run.recipe(), run), None)

    def changed_values(self, run: Run) -> str | None:
        """Compare another revision's work with today's. If it agrees, an unfinished run goes on."""
        if not run.planned:
            return "another version of geobatch began it"
        with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
            scratch = locate(folder) if run.committed else run.scratch
            plan = self.job.prepare_here(Workspace(scratch, self.storage_options))
            if name := revisions.changed_array(run, plan, scratch):
                return f"this version of geobatch gives other values for {name}"
        if not run.committed:
            revisions.adopt(run, plan, self.recipe)
        return None

    def _other_requests(self, stored: Mapping[str, Any], run: Run) -> Iterator[str]:
        today = self.recipe.document
        if stored["job"] != today["job"]:
            yield f"it is a {stored['job']} job"
        # Today's classes fill in the options that did not exist when it was stored.
        given = _without(stored["settings"], _is_revision)
        try:
            given = type(self.job)(**with_state(given, run.folder)).model_dump(mode="json")
        except SettingsError as error:
            yield f"its settings are not valid here ({str(error).rstrip('.')})"
        settings = _without(
            [given, today["settings"]],
            lambda table, key: _is_content(table, key) and self._reads_changing(table["path"]),
        )
        if self._reads_changing(today["settings"].get("path")):
            settings = _without(settings, lambda table, key: key == "widths" and "encoder" in table)
        for name, encoder in settings[1]["features"].items() if self.unsettled else ():
            before = settings[0]["features"].get(name, {})
            encoder |= {
                key: before.get(key) for key in _SETTLED & encoder.keys() if not encoder[key]
            }
        if stored["revision"] != REVISION:  # it made other things of its input, so values decide
            settings = _without(_without(settings, _is_content), _is_digest)
            settings = _without(settings, lambda _, key: key == "override_crs")
        if names := differing(*settings):
            yield f"it has another value for {', '.join(names)}"
        inputs = {
            url: file if file["version"] else today["inputs"].get(url, file)
            for url, file in stored["inputs"].items()
        }
        before, now = (
            {url: file for url, file in files.items() if not self.may_change(url)}
            for files in (inputs, today["inputs"])
        )
        if change := changed_input(before, now):
            yield change

    def _reads_changing(self, path: Any) -> bool:
        paths = path if isinstance(path, list) else [path]
        return any(isinstance(one, str) and self.may_change(one) for one in paths)


def _without(document: Any, unwanted: Callable[[Mapping[str, Any], str], bool]) -> Any:
    """Copy a document, and leave out each key that is `unwanted` in the table that holds it."""
    if isinstance(document, list):
        return [_without(item, unwanted) for item in document]
    if not isinstance(document, dict):
        return document
    kept = (key for key in document if not unwanted(document, key))
    return {key: _without(document[key], unwanted) for key in kept}


def _is_content(table: Mapping[str, Any], key: str) -> bool:
    """Tell what an encoder has read from its path."""
    return key == "content" and "encoder" in table and bool(table.get("path"))


def _is_digest(table: Mapping[str, Any], key: str) -> bool:
    """Tell what stands for data in memory."""
    return key == "data_frame" and len(table) == 1 and isinstance(table[key], str)


def _is_revision(table: Mapping[str, Any], key: str) -> bool:
    return key == "revision" and "encoder" in table
