"""Taking an output path for a job, without destroying anything of the user's."""

import json
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from geobatch.errors import GeobatchError, StoreError
from geobatch.io import Location
from geobatch.store.documents import read_json, write_json
from geobatch.store.layout import Layout
from geobatch.store.metadata import (
    GROUP,
    OWN_FOLDER,
    PLAN,
    ZARR_JSON,
    Root,
    job_folder,
    placeholder_root,
)
from geobatch.store.plan import Plan
from geobatch.store.recipe import Recipe
from geobatch.store.run import Run
from geobatch.store.status import STATUS, read_status

# What file managers and GDAL drop into any folder that they look at.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "pam.aux.xml", ".gmac", "lost+found"}
_REPLACEMENT = ".geobatch-partial"


class Difference(NamedTuple):
    """Why the work in a store is of no use to a job."""

    reason: str
    outdated: bool = False
    """Whether it is the same job, whose values have changed since."""


Compare = Callable[[Run], Difference | None]


def beside(target: Location) -> Location:
    """Return where the replacement for a store is built. No job may have that as its output."""
    return target.at(target.url + _REPLACEMENT)


def claim(target: Location, recipe: Recipe, compare: Compare, *, overwrite: bool) -> Run:
    """Start this job at `target`, or find where it was started."""
    target.require_writable()
    target = target.resolved()
    if target.url.endswith(_REPLACEMENT):
        raise StoreError(f"geobatch keeps names like {target} for itself. Choose another output.")
    # Another job may own the target by now, so replacing it takes `overwrite` again.
    may_swap = target.can_rename and (overwrite or not _holder(target))
    if may_swap and (begun := _begun_replacement(target, compare)):
        _check_replaceable(target)
        return begun
    build = recipe.build_id(uuid.uuid4().hex)
    standing = Run(target, target, _take(target, build))
    if not recipe.has_built(standing.fingerprint) and _clear_refused(target):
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
            )
    return _start_replacement(target, recipe.build_id(standing.fingerprint))


def _begun_replacement(target: Location, compare: Compare) -> Run | None:
    partial = beside(target)
    if build := _holder(partial):
        return None if compare(run := Run(target, partial, build)) else run
    # Revision 1 built it under a name that a user's own store may have too.
    earlier = target.at(f"{target.url}.partial")
    if (build := _holder(earlier)) and "-" not in build and not partial.children():
        run = Run(earlier, earlier, build)
        if run.work.children() and not ((found := compare(run)) and not found.outdated):
            earlier.rename(partial)
            return None if found else Run(target, partial, build)
    return None


def _start_replacement(target: Location, build: str) -> Run:
    _check_replaceable(target)
    if not target.can_rename:
        return Run(target, target, build)
    partial = beside(target)
    if _holder(partial) not in (None, build):  # an abandoned replacement
        _check_replaceable(partial)
        _remove(partial)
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
        if (holder := _holder(store))
        for fingerprint in {holder} | _jobs_in(store)
    ]


def begin_writing(run: Run, plan: Plan) -> None:
    """Store a plan that has passed its checks. Only now may an older store be cleared away."""
    if _holder(run.store) != run.fingerprint:
        if run.store.can_rename:
            run.check_ownership()
        write_json(run.store / ZARR_JSON, placeholder_root(run.fingerprint))
    for other in _jobs_in(run.store) - {run.fingerprint}:
        run.check_ownership()
        for name in _arrays_of(run.store, other):
            (run.store / name).delete()
        job_folder(run.store, other).delete()
    # A bare group keeps Zarr readers that list the store from warning about the folder.
    write_json(run.store / OWN_FOLDER / ZARR_JSON, GROUP)
    run.save_plan(plan)


def abandon(run: Run) -> None:
    """Remove all traces of a job that was refused before it wrote any data."""
    if run.planned:
        return
    if _holder(run.store) == run.fingerprint and _jobs_in(run.store) <= {run.fingerprint}:
        _remove(run.store)
    else:
        run.folder.delete()


def withdraw(run: Run, arrays: Iterable[str]) -> bool:
    """If another job has taken the store over, remove what this one went on to write there."""
    with suppress(GeobatchError, OSError):  # the error that ended the run matters more
        holder = _holder(run.store)
        if holder in (None, run.fingerprint) or (not run.planned and run.has_recipe):
            return False
        if holder and replace(run, fingerprint=holder).planned:
            for name in set(arrays) - _planned_arrays(run.store, holder):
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


def swap_in(run: Run) -> None:
    """Put a committed replacement in its target's place. Safe to repeat, even at the same time."""
    if run.store == run.target:
        return
    finished = Root(run.fingerprint, finished=True)
    if Root.read(run.store) == finished != Root.read(run.target):
        _check_replaceable(run.target)
        # Inside the work folder, the old store goes when that is cleared.
        aside = run.work / f"replaced-{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            run.target.rename(aside)
        # A concurrent run may have just moved the new store in, so that it was the one set aside.
        with suppress(FileNotFoundError):
            (aside if Root.read(aside) == finished else run.store).rename(run.target)
    if Root.read(run.target) == finished and _holder(run.store) in (None, run.fingerprint):
        # What a concurrent run's last tasks wrote after the move.
        for name in {OWN_FOLDER, ZARR_JSON} | _arrays_of(run.target, run.fingerprint):
            (run.store / name).delete()
        if not run.store.children():
            run.store.delete()


def _clear_refused(store: Location) -> bool:
    """Remove a submitted job that ended before it had a plan. It stayed only to show its error."""
    run = Run(store, store, _holder(store) or "")
    if run.planned or _jobs_in(store) != {run.fingerprint} or run.work.children() != [STATUS]:
        return False
    if not (status := read_status(run)) or status.state != "failed":
        return False
    _remove(store)
    return True


def _holder(store: Location) -> str | None:
    root = Root.read(store)
    return root.fingerprint if root else None


def _take(store: Location, build: str) -> str:
    """Claim the place if it is empty, and return the build that holds it now."""
    if not store.stat() and not set(store.children()) - _LITTER:
        with suppress(FileExistsError):
            write_json(store / ZARR_JSON, placeholder_root(build), exclusive=True)
            if "://" in store.url:
                _require_conditional_writes(store, build)
    if (holder := _holder(store)) is None:
        raise _not_a_store(store)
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


def _jobs_in(store: Location) -> set[str]:
    return set((store / OWN_FOLDER).children()) - {ZARR_JSON} - _LITTER


def _planned_arrays(store: Location, fingerprint: str) -> set[str]:
    plan = job_folder(store, fingerprint) / PLAN
    return set(Layout(**read_json(plan)["layout"]).arrays) if plan.stat() else set()


def _arrays_of(store: Location, fingerprint: str) -> set[str]:
    return set(store.children()) & _planned_arrays(store, fingerprint)


def _check_replaceable(store: Location) -> None:
    names = set(store.children()) - _LITTER
    if store.stat() or (names and not _holder(store)):
        raise _not_a_store(store)
    arrays = {name for job in _jobs_in(store) for name in _arrays_of(store, job)}
    names -= {ZARR_JSON, OWN_FOLDER} | arrays
    names |= {
        f"{array}/{name}"
        for array in arrays
        for name in set((store / array).children()) - {ZARR_JSON, "c"} - _LITTER
    }
    if names:
        raise StoreError(
            f"{store} also holds {', '.join(sorted(names)[:3])}, which geobatch did not write. "
            "Move that out before replacing the store, or choose another output."
        )


def _remove(store: Location) -> None:
    """Remove a store in an order that leaves it closed, and known as ours, if interrupted."""
    if fingerprint := _holder(store):
        write_json(store / ZARR_JSON, placeholder_root(fingerprint))
    for job in _jobs_in(store):
        for name in _arrays_of(store, job):
            (store / name).delete()
    (store / OWN_FOLDER).delete()
    (store / ZARR_JSON).delete()
    if store.can_rename and not store.children():
        store.delete()


def _not_a_store(store: Location) -> StoreError:
    return StoreError(
        f"{store} exists and is not a geobatch store, so it is never overwritten. "
        "Choose another output, or remove it yourself."
    )
