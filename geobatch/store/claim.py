"""Taking an output path for a job, without destroying anything of the user's."""

import json
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from geobatch.errors import GeobatchError, StoreError
from geobatch.io import Location
from geobatch.store.documents import write_json
from geobatch.store.metadata import (
    GROUP,
    OWN_FOLDER,
    ZARR_JSON,
    job_folder,
    placeholder_root,
)
from geobatch.store.recipe import Recipe
from geobatch.store.replacing import (
    LITTER,
    REPLACEMENT,
    STEPS,
    arrays_of,
    beside,
    builds_in,
    check_replaceable,
    holder_of,
    not_a_store,
    planned_arrays,
    remove,
)
from geobatch.store.run import Run
from geobatch.store.status import STATUS, read_status
from geobatch.store.upgrade import replacement_left_behind

_ADDING = (
    " To add rows or a feature, write another store and join the two with geobatch.open([a, b]). "
    "New rows are encoded as the first were with features=geobatch.open(a).geobatch.encoders()."
)


class Difference(NamedTuple):
    """Why the work in a store is of no use to a job."""

    reason: str
    outdated: bool = False
    """Whether it is the same job, whose values have changed since."""


Compare = Callable[[Run], Difference | None]


def claim(target: Location, recipe: Recipe, compare: Compare, *, overwrite: bool) -> Run:
    """Start this job at `target`, or find where it was started."""
    target.require_writable()
    target = target.resolved()
    if target.url.endswith((REPLACEMENT, STEPS)):
        raise StoreError(f"geobatch keeps names like {target} for itself. Choose another output.")
    # Another job may own the target by now, so replacing it takes `overwrite` again.
    may_swap = target.can_rename and (overwrite or not holder_of(target))
    if may_swap and (begun := _begun_replacement(target, compare)):
        check_replaceable(target)
        return begun
    build = recipe.build_id(uuid.uuid4().hex)
    standing = Run(target, target, _take(target, build))
    if not recipe.has_built(standing.fingerprint) and holds_refused(target):
        remove(target)
        standing = Run(target, target, _take(target, build))
    finished = standing.committed
    if not (overwrite and finished):
        if not (difference := compare(standing)):
            return standing
        if not overwrite and (finished or not difference.outdated):
            what = "an outdated store of this job" if difference.outdated else "a different job"
            raise StoreError(
                f"{target} holds {what}: {difference.reason}. "
                "Choose another output, or replace it with --overwrite (overwrite=True)."
                + ("" if difference.outdated else _ADDING)
            )
    return _start_replacement(target, recipe.build_id(standing.fingerprint))


def _begun_replacement(target: Location, compare: Compare) -> Run | None:
    partial = beside(target)
    if build := holder_of(partial):
        return None if compare(run := Run(target, partial, build)) else run
    if (left := replacement_left_behind(target)) and not partial.children():
        earlier, build = left
        if not (found := compare(Run(earlier, earlier, build))) or found.outdated:
            earlier.rename(partial)
            return None if found else Run(target, partial, build)
    return None


def _start_replacement(target: Location, build: str) -> Run:
    check_replaceable(target)
    if not target.can_rename:
        return Run(target, target, build)
    partial = beside(target)
    if holder_of(partial) not in (None, build):  # an abandoned replacement
        check_replaceable(partial)
        remove(partial)
    if _take(partial, build) != build:
        raise StoreError(f"Another job is replacing {target} right now. Let it finish.")
    return Run(target, partial, build)


def runs_at(target: Location) -> list[Run]:
    """Find the job that holds `target`, and any that are under way to replace it."""
    target = target.resolved()
    stores = [target, beside(target)] if target.can_rename else [target]
    return [
        Run(target, store, fingerprint)
        for store in stores
        if (holder := holder_of(store))
        for fingerprint in {holder} | builds_in(store)
    ]


def begin_writing(run: Run) -> None:
    """Clear any older store away, now that the job has passed its checks."""
    if holder_of(run.store) != run.fingerprint:
        if run.store.can_rename:
            run.check_ownership()
        write_json(run.store / ZARR_JSON, placeholder_root(run.fingerprint))
    for other in builds_in(run.store) - {run.fingerprint}:
        run.check_ownership()
        for name in arrays_of(run.store, other):
            (run.store / name).delete()
        job_folder(run.store, other).delete()
    # A bare group keeps Zarr readers that list the store from warning about the folder.
    write_json(run.store / OWN_FOLDER / ZARR_JSON, GROUP)


def abandon(run: Run) -> None:
    """Remove all traces of a job that was refused before it wrote any data."""
    if run.planned:
        return
    if holder_of(run.store) == run.fingerprint and builds_in(run.store) <= {run.fingerprint}:
        remove(run.store)
    else:
        run.folder.delete()


def withdraw(run: Run, arrays: Iterable[str]) -> bool:
    """If another job has taken the store over, remove what this one went on to write there."""
    with suppress(GeobatchError, OSError):  # the error that ended the run matters more
        holder = holder_of(run.store)
        if holder in (None, run.fingerprint) or (not run.planned and run.has_recipe):
            return False
        if holder and replace(run, fingerprint=holder).planned:
            for name in set(arrays) - planned_arrays(run.store, holder):
                (run.store / name).delete()
        run.folder.delete()
        return True
    return False


def replace_root(run: Run, document: dict[str, Any]) -> None:
    """Write the root, unless another job has taken the store over, even in the last instant."""

    def change(standing: bytes) -> bytes:
        if run.fingerprint.encode() not in standing:
            raise run.displaced()
        return json.dumps(document, allow_nan=False).encode()

    try:
        (run.store / ZARR_JSON).update(change)
    except FileNotFoundError:
        raise run.displaced() from None


def holds_refused(store: Location) -> bool:
    """Tell a submitted job that ended before it had a plan. It stays only to show its error."""
    run = Run(store, store, holder_of(store) or "")
    if run.planned or builds_in(store) != {run.fingerprint} or run.work.children() != [STATUS]:
        return False
    return (status := read_status(run)) is not None and status.state == "failed"


def _take(store: Location, build: str) -> str:
    """Claim the place if it is empty, and return the build that holds it now."""
    if not store.stat() and not set(store.children()) - LITTER:
        with suppress(FileExistsError):
            write_json(store / ZARR_JSON, placeholder_root(build), exclusive=True)
            if "://" in store.url:
                _require_conditional_writes(store, build)
    if (holder := holder_of(store)) is None:
        raise not_a_store(store)
    return holder


def _require_conditional_writes(store: Location, fingerprint: str) -> None:
    """Some S3 servers ignore or reject them. Two jobs could then win a store, or none finish it."""
    root = store / ZARR_JSON
    try:
        with suppress(FileExistsError):
            write_json(root, placeholder_root(fingerprint), exclusive=True)
            raise StoreError(
                f"The server of {store} ignores conditional writes (If-None-Match), without which "
                "a store is not safe there. Upgrade it, or write to a disk and copy the store."
            )
        root.update(lambda standing: standing)
    except GeobatchError:
        root.delete()
        raise
