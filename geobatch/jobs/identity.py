"""Whether a store holds a given job, judged by what the job means and not by how it is spelt."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from geobatch.encoders.base import registry
from geobatch.encoders.recipes import encoder_class
from geobatch.errors import SettingsError
from geobatch.io import StorageOptions, locate
from geobatch.io.location import NO_VERSION
from geobatch.jobs import job_type, revisions
from geobatch.runtime.code import code_digest, is_installed
from geobatch.runtime.payload import encoder_recipes
from geobatch.store.claim import Difference
from geobatch.store.documents import read_json, with_state
from geobatch.store.metadata import RECIPE
from geobatch.store.reading import Store
from geobatch.store.recipe import REVISION, Recipe, changed_input, describe_inputs, differing
from geobatch.store.run import Run
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    from geobatch.jobs.base import Job


def own_code(settings: Mapping[str, Any]) -> dict[str, str]:
    """Digest the class of each encoder that is the user's own."""
    names = {recipe["encoder"] for recipe in encoder_recipes(settings)} & set(registry)
    return {
        name: code_digest(registry[name])
        for name in sorted(names)
        if not is_installed(registry[name])
    }


def changed_encoder(stored: Mapping[str, Any]) -> str | None:
    """Name an encoder whose values may have changed since a recipe was stored."""
    for recipe in encoder_recipes(stored["settings"]):
        name, before = recipe["encoder"], recipe["revision"]
        if before != (now := encoder_class(name).revision):
            return f"it has the values of {name} revision {before}, and this is revision {now}"
    code = own_code(stored["settings"])
    for name, digest in stored.get("code", {}).items():
        if code.get(name, digest) != digest:
            return f"the code of the encoder {name}, or a value that it uses, has changed"
    return None


def revision_of(stored: Mapping[str, Any]) -> int:
    return int(stored.get("revision", 1))


def job_from_files(store: Store, storage_options: StorageOptions) -> "Job | None":
    """Make a store's job afresh, unless its input was in memory or has changed."""
    stored = store.recipe
    settings = without(
        stored["settings"], lambda table, key: key == "content" and _is_derived(table, key)
    )
    if without(settings.get("path"), _is_derived) != settings.get("path"):
        return None
    job = job_type(stored["job"])(**with_state(settings, store.run.folder)).loaded(storage_options)
    unchanged = describe_inputs(job.input_files(storage_options)) == stored["inputs"]
    return job if unchanged else None


def without(document: Any, unwanted: Callable[[Mapping[str, Any], str], bool]) -> Any:
    """Copy a document, and leave out each key that is `unwanted` in the table that holds it."""
    if isinstance(document, list):
        return [without(item, unwanted) for item in document]
    if not isinstance(document, dict):
        return document
    kept = (key for key in document if not unwanted(document, key))
    return {key: without(document[key], unwanted) for key in kept}


@dataclass(frozen=True)
class Rerun:
    """A job that is about to run where a store stands already."""

    job: "Job"
    recipe: Recipe
    storage_options: StorageOptions

    def difference(self, run: Run) -> Difference | None:
        """Return None if the run's work is this job's, so that it can be kept."""
        if self.recipe.has_built(run.fingerprint):
            return None
        if not run.has_recipe:
            return Difference("it has only just begun")
        stored = read_json(run.folder / RECIPE)
        if reason := next(self._other_requests(stored, run), None):
            return Difference(reason)
        reason = changed_encoder(stored)
        if not reason and revision_of(stored) != REVISION:
            reason = self.changed_values(run)
        return Difference(reason, outdated=True) if reason else None

    def _other_requests(self, stored: Mapping[str, Any], run: Run) -> Iterator[str]:
        today = self.recipe.document
        if stored["job"] != today["job"]:
            yield f"it is a {stored['job']} job"
        # Today's classes fill in the options that did not exist when it was stored.
        given = without(stored["settings"], _is_revision)
        try:
            given = type(self.job)(**with_state(given, run.folder)).model_dump(mode="json")
        except SettingsError as error:
            yield f"its settings are not valid here ({str(error).rstrip('.')})"
        settings, inputs = [given, today["settings"]], stored["inputs"]
        if revision_of(stored) != REVISION:  # then the values decide
            settings = without(settings, _is_derived)
            inputs = {
                url: today["inputs"].get(url, file) if file["version"] == NO_VERSION else file
                for url, file in inputs.items()
            }
        if names := differing(*settings):
            yield f"it has another value for {', '.join(names)}"
        if change := changed_input(inputs, today["inputs"]):
            yield change

    def changed_values(self, run: Run) -> str | None:
        """Compare another revision's work with today's. If it agrees, an unfinished run goes on."""
        own = self.recipe.document["code"]
        if run.committed:
            with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
                workspace = Workspace(locate(folder), self.storage_options)
                plan = self.job.prepare_here(workspace)
                return revisions.changed_values(run, plan, workspace.folder, recompute=bool(own))
        if not run.planned or own:  # nothing would be saved, or nothing shows that it is the same
            return "another version of geobatch began it"
        plan = self.job.prepare_here(Workspace(run.scratch, self.storage_options))
        if not (reason := revisions.changed_values(run, plan, run.scratch)):
            revisions.adopt(run, plan, self.recipe)
        return reason


def _is_derived(table: Mapping[str, Any], key: str) -> bool:
    """Tell what geobatch makes of an input, which another revision may make differently."""
    if key == "content":
        return "encoder" in table and bool(table.get("path"))
    return key in ("data_frame", "digest") and len(table) == 1 and isinstance(table[key], str)


def _is_revision(table: Mapping[str, Any], key: str) -> bool:
    return key == "revision" and "encoder" in table
