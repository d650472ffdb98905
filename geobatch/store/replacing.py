"""Swapping a store for its replacement, and removing one, with nothing of the user's in it."""

import uuid
from contextlib import suppress

from geobatch.errors import StoreError
from geobatch.io import Location
from geobatch.store.documents import write_json
from geobatch.store.layout import Layout
from geobatch.store.metadata import OWN_FOLDER, ZARR_JSON, Root, placeholder_root
from geobatch.store.run import Run

# What file managers and GDAL drop into any folder that they look at.
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "pam.aux.xml", ".gmac", "lost+found"}
REPLACEMENT = ".geobatch-partial"
STEPS = ".geobatch-steps"


def beside(target: Location) -> Location:
    """Return where the replacement for a store is built. No job may have that as its output."""
    return target.at(target.url + REPLACEMENT)


def swap_in(run: Run) -> None:
    """Put a committed replacement in its target's place. Safe to repeat, even at the same time."""
    if run.store == run.target:
        return
    finished = Root(run.fingerprint, finished=True)
    if Root.read(run.store) == finished != Root.read(run.target):
        check_replaceable(run.target)
        # Inside the work folder, the old store goes when that is cleared.
        aside = run.work / f"replaced-{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            run.target.rename(aside)
        # A concurrent run may have just moved the new store in, so that it was the one set aside.
        with suppress(FileNotFoundError):
            (aside if Root.read(aside) == finished else run.store).rename(run.target)
    if Root.read(run.target) == finished and holder_of(run.store) in (None, run.fingerprint):
        # What a concurrent run's last tasks wrote after the move.
        for name in {OWN_FOLDER, ZARR_JSON} | arrays_of(run.target, run.fingerprint):
            (run.store / name).delete()
        if not run.store.children():
            run.store.delete()


def holder_of(store: Location) -> str | None:
    root = Root.read(store)
    return root.fingerprint if root else None


def builds_in(store: Location) -> set[str]:
    return set((store / OWN_FOLDER).children()) - {ZARR_JSON} - LITTER


def planned_arrays(store: Location, fingerprint: str) -> set[str]:
    run = Run(store, store, fingerprint)
    return set(Layout(**run.manifest()["layout"]).arrays) if run.planned else set()


def arrays_of(store: Location, fingerprint: str) -> set[str]:
    return set(store.children()) & planned_arrays(store, fingerprint)


def check_replaceable(store: Location) -> None:
    names = set(store.children()) - LITTER
    if store.stat() or (names and not holder_of(store)):
        raise not_a_store(store)
    arrays = {name for job in builds_in(store) for name in arrays_of(store, job)}
    names -= {ZARR_JSON, OWN_FOLDER} | arrays
    names |= {
        f"{array}/{name}"
        for array in arrays
        for name in set((store / array).children()) - {ZARR_JSON, "c"} - LITTER
    }
    if names:
        raise StoreError(
            f"{store} also holds {', '.join(sorted(names)[:3])}, which geobatch did not write. "
            "Move that out before replacing the store, or choose another output."
        )


def remove(store: Location) -> None:
    """Remove a store in an order that leaves it closed, and known as ours, if interrupted."""
    if fingerprint := holder_of(store):
        write_json(store / ZARR_JSON, placeholder_root(fingerprint))
    for job in builds_in(store):
        for name in arrays_of(store, job):
            (store / name).delete()
    (store / OWN_FOLDER).delete()
    (store / ZARR_JSON).delete()
    if store.can_rename and not store.children():
        store.delete()


def not_a_store(store: Location) -> StoreError:
    return StoreError(
        f"{store} exists and is not a geobatch store, so it is never overwritten. "
        "Choose another output, or remove it yourself."
    )
