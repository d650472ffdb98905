"""Taking an output path for a job, without destroying anything of the user's."""

from contextlib import suppress

from geobatch.errors import StoreError
from geobatch.io import Location
from geobatch.store.documents import read_json, write_json
from geobatch.store.layout import Layout
from geobatch.store.metadata import GROUP, OWN_FOLDER, ZARR_JSON, Root, job_folder, placeholder_root
from geobatch.store.plan import Plan
from geobatch.store.recipe import Recipe
from geobatch.store.run import PLAN, RECIPE, Run

# What file managers and GDAL drop into any folder that they look at.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "pam.aux.xml", "lost+found"}


def beside(target: Location) -> Location:
    """Return where the replacement for a store is built."""
    return target.at(f"{target.url}.partial")


def claim(target: Location, recipe: Recipe, *, overwrite: bool) -> Run:
    """Start this job at `target`, or find where it was started."""
    target, fingerprint = target.resolved(), recipe.fingerprint
    if target.can_rename and _holder(beside(target)) == fingerprint:
        _check_replaceable(target)
        return Run(target, beside(target), fingerprint)
    if _take(target, fingerprint):
        return Run(target, target, fingerprint)
    if not overwrite:
        raise StoreError(
            f"{target} holds a different job{_difference(target, recipe)}. "
            "Choose another output, or replace it with --overwrite (overwrite=True)."
        )
    _check_replaceable(target)
    if not target.can_rename:
        return Run(target, target, fingerprint)
    partial = beside(target)
    if _holder(partial):  # an abandoned replacement
        _check_replaceable(partial)
        _remove(partial)
    if not _take(partial, fingerprint):
        raise StoreError(f"Another job is replacing {target} right now. Let it finish.")
    return Run(target, partial, fingerprint)


def begin_writing(run: Run, plan: Plan) -> None:
    """Store a plan that has passed its checks. Only now may an older store be cleared away."""
    if _holder(run.store) != run.fingerprint:
        if run.store.can_rename:
            run.check_ownership()
        write_json(run.store / ZARR_JSON, placeholder_root(run.fingerprint))
    for other in _jobs_in(run.store) - {run.fingerprint}:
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


def swap_in(run: Run) -> None:
    """Put a committed replacement in its target's place. Safe to repeat after a crash."""
    if run.store == run.target or _holder(run.store) != run.fingerprint:
        return
    _check_replaceable(run.target)
    with suppress(FileNotFoundError):
        # Inside the work folder, the old store goes when that is cleared.
        run.target.rename(run.work / "replaced")
    run.store.rename(run.target)


def _holder(store: Location) -> str | None:
    root = Root.read(store)
    return root.fingerprint if root else None


def _difference(store: Location, recipe: Recipe) -> str:
    stored = job_folder(store, _holder(store) or "") / RECIPE
    return f": {recipe.difference(read_json(stored))}" if stored.stat() else ""


def _take(store: Location, fingerprint: str) -> bool:
    """Claim an empty place, and tell whether the place is now this job's."""
    if not store.stat() and not set(store.children()) - _LITTER:
        with suppress(FileExistsError):
            write_json(store / ZARR_JSON, placeholder_root(fingerprint), exclusive=True)
    holder = _holder(store)
    if holder is None:
        raise _not_a_store(store)
    return holder == fingerprint


def _jobs_in(store: Location) -> set[str]:
    return set((store / OWN_FOLDER).children()) - {ZARR_JSON} - _LITTER


def _arrays_of(store: Location, fingerprint: str) -> set[str]:
    plan = job_folder(store, fingerprint) / PLAN
    named = Layout(**read_json(plan)["layout"]).arrays if plan.stat() else {}
    return set(store.children()) & set(named)


def _check_replaceable(store: Location) -> None:
    names = set(store.children()) - _LITTER
    if store.stat() or (names and not _holder(store)):
        raise _not_a_store(store)
    names -= {ZARR_JSON, OWN_FOLDER}.union(*(_arrays_of(store, job) for job in _jobs_in(store)))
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
