"""Checking a finished store against its receipts and its encoders, and repairing it."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.vectors.models import PythonModel
from geobatch.errors import DamagedStoreError, InputError, ResourceError, SettingsError
from geobatch.io import PathLike, StorageOptions, locate
from geobatch.jobs import job_type
from geobatch.jobs.identity import Rerun, changed_encoder, job_from_files
from geobatch.places.base import Places, Read
from geobatch.runtime import blocks
from geobatch.runtime.cluster import ClientLike, connect
from geobatch.runtime.driver import ClusterWorkspace, prepare
from geobatch.runtime.payload import StoredPlan, WorkerPayload
from geobatch.runtime.progress import Show, bars, track
from geobatch.runtime.window import run_tasks
from geobatch.runtime.workers import Workers
from geobatch.store import checking
from geobatch.store.documents import write_array
from geobatch.store.layout import Layout
from geobatch.store.metadata import RECEIPTS
from geobatch.store.reading import Store
from geobatch.store.recipe import REVISION, changed_input, describe_inputs
from geobatch.store.status import Status
from geobatch.store.writing import Receipt

Faults = dict[int, dict[str, str]]
"""For each damaged task, what is wrong with which of its arrays."""

_UNAVAILABLE = (InputError, ResourceError, SettingsError)
_FAULTS_SHOWN = 20
_REBUILD = "Run its job again with --overwrite (overwrite=True)."


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `verify` found. It is true if the store is whole now."""

    shards: int
    recomputed: int
    """How many blocks were also computed again and compared."""
    damaged: dict[str, str] = field(default_factory=dict)
    """Each damaged file, and its fault."""
    repaired: bool = False
    not_recomputed: str | None = None
    """Why the encoders could not be run, if they could not."""
    outdated: str | None = None
    """Why the store's job gives other values today, if it does. That is not damage."""
    maybe_outdated: bool = False
    """Whether another version wrote it, and its input is not at hand to compare."""

    def __bool__(self) -> bool:
        return self.repaired or not self.damaged

    def __repr__(self) -> str:
        lines = [f"{key}: {fault}" for key, fault in self.damaged.items()][:_FAULTS_SHOWN]
        if self.not_recomputed:
            lines.append(f"Values were not recomputed. {self.not_recomputed}")
        if self.outdated:
            lines.append(f"The store is outdated: {self.outdated}. {_REBUILD}")
        if self.maybe_outdated:
            lines.append(
                "Another version of geobatch wrote this store, and its input is not at hand. "
                "To see whether it is outdated, run its job again."
            )
        found = "The store is whole."
        if self.damaged:
            outcome = "All are repaired" if self.repaired else "Mend them with --repair"
            found = f"Damaged files: {len(self.damaged):,}." + f" {outcome}." * (not self.outdated)
        checked = f"Checked {self.shards:,} shards and recomputed {self.recomputed:,} blocks."
        return "\n".join([*lines, f"{checked} {found}"])


def verify(
    path: PathLike,
    *,
    repair: bool = False,
    sample: int = 8,
    models: Sequence[Any] = (),
    client: ClientLike = None,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Verdict:
    """Read every shard, compare it with its receipt, and recompute `sample` random blocks.

    With `repair`, write the damaged shards again. Features are recomputed from the store alone;
    a damaged copy of the input needs the original files, unchanged. A derived store needs its
    source, and the Python `models` that its `predict` features were made with.
    """
    if sample < 0:
        raise SettingsError(f"sample cannot be {sample}. Give a number of blocks, or 0.")
    store = Store.open(locate(path, storage_options))
    layout, receipts = store.layout, checking.read_receipts(store)
    if repair:
        store.location.require_writable()
    _at_hand = [PythonModel.of(model) for model in models]
    urls = [store.location.url, *store.recipe["inputs"]]
    with (
        connect(client, workers, urls=urls) as connected,
        bars(progress) as bar,
        ExitStack() as stack,
    ):
        payload, pool = (
            WorkerPayload.pack(store.recipe, storage_options, connected),
            Workers(connected),
        )
        stack.callback(payload.withdraw, connected)
        payload.send(connected)
        pool.enlist(store.run, payload, inputs={}, read_only=True)
        audit = _Audit(store, pool, payload, bar)
        faults = audit.check_shards(receipts)
        intact = [index for index in _pick_tasks(layout, sample) if index not in faults]
        excuse, (outdated, unchecked) = None, _outdated(store, storage_options)
        try:
            intact = [] if outdated else intact
            faults |= audit.check_values(intact)
        except _UNAVAILABLE as error:
            intact, excuse = [], str(error)
        if repair and faults and outdated:
            raise DamagedStoreError(
                f"{store.location} cannot be repaired, because it is outdated: {outdated}. "
                + _REBUILD
            )
        if repair and faults:
            audit.repair(faults, receipts)
    damaged = {
        task.key(layout.arrays[name]): fault
        for index in sorted(faults)
        for task in [layout.task(index)]
        for name, fault in faults[index].items()
    } | checking.check_documents(store, repair=repair)
    return Verdict(
        layout.shards, len(intact), damaged, repair and bool(damaged), excuse, outdated, unchecked
    )


def _pick_tasks(layout: Layout, count: int) -> list[int]:
    """Choose random tasks among those that run encoders."""
    computed = [
        index
        for group, span in layout.spans()
        if any(array.origin == "encoder" for array in group.arrays)
        for index in random.sample(span, min(count, len(span)))
    ]
    return computed[:count]


def _outdated(store: Store, storage_options: StorageOptions) -> tuple[str | None, bool]:
    """Say why the store's job gives other values today, and whether that was left unchecked."""
    is_current = store.recipe["revision"] == REVISION
    try:
        if (reason := changed_encoder(store.run, store.recipe)) or is_current:
            return reason, False
        if not (job := job_from_files(store, storage_options)):
            return None, True
    except _UNAVAILABLE:
        return None, not is_current
    try:
        rerun = Rerun(job, job.recipe(storage_options), storage_options)
        return rerun.changed_values(store.run), False
    except InputError as error:
        return f"this version of geobatch refuses its input ({str(error).rstrip('.')})", False


@dataclass(frozen=True)
class _Audit:
    store: Store
    pool: Workers
    payload: WorkerPayload
    bar: Show

    def check_shards(self, receipts: NDArray[np.uint64]) -> Faults:
        layout = self.store.layout
        calls = ((index, receipts[layout.task(index).rows]) for index in range(layout.tasks))
        found = self._map("check", _check_shards, calls, layout.tasks)
        return {index: faults for index, faults in found if faults}

    def check_values(self, indices: list[int]) -> Faults:
        if indices:
            self._check_auxiliary_files()
        calls = ((index, self._plan) for index in indices)
        found = self._map("recompute", _check_values, calls, len(indices))
        return {index: faults for index, faults in found if faults}

    def repair(self, faults: Faults, receipts: NDArray[np.uint64]) -> None:
        run, layout = self.store.run, self.store.layout
        names = {name for found in faults.values() for name in found}
        try:
            self._check_auxiliary_files()
            run.work.delete()
            self.pool.enlist(run, self.payload, inputs={})
            lost_input = any(layout.arrays[name].origin == "input" for name in names)
            read = self._stage_input() if lost_input else None
            calls = ((index, self._plan, tuple(found), read) for index, found in faults.items())
            for index, written in self._map("repair", _rewrite, calls, len(faults)):
                task = layout.task(index)
                for row, array in enumerate(task.arrays, task.rows.start):
                    receipts[row] = written.get(array.name, receipts[row])
        except (InputError, SettingsError) as error:
            raise DamagedStoreError(f"{self.store.location} cannot be repaired. {error}") from error
        finally:
            # Another CPU type may give other bytes.
            write_array(run.folder / RECEIPTS, receipts)
            run.work.delete()

    @cached_property
    def _plan(self) -> StoredPlan:
        return StoredPlan.of(
            self.store.run, Places.named(self.store.manifest["places"]["kind"]), self.payload
        )

    def _check_auxiliary_files(self) -> None:
        plan = self._plan.load()
        plan.places.require_unchanged()
        encoders = plan.features.values()
        now = describe_inputs(f for e in encoders for f in e.input_files(self.payload.credentials))
        before = {url: file for url, file in self.store.recipe["inputs"].items() if url in now}
        if change := changed_input(before, now):
            raise InputError(f"Since the store was written, {change}.")

    def _stage_input(self) -> Read:
        run, payload = self.store.run, self.payload
        workspace = ClusterWorkspace(
            run.scratch, payload.credentials, run=run, pool=self.pool, shows=(self.bar,)
        )
        plan = prepare(workspace, job_type(self.store.recipe["job"]), payload)
        return partial(plan.places.read, run.scratch)

    def _map(
        self, stage: str, task: Callable[..., Any], calls: Iterable[tuple[Any, ...]], total: int
    ) -> Iterator[Any]:
        handle = Store(self.store.location, self.store.fingerprint)  # without its cached plan
        finished = run_tasks(self.pool, stage, partial(task, handle), calls, total)
        return track(finished, Status("running", stage, total=total), self.bar)


def _check_shards(store: Store, index: int, receipts: NDArray[np.uint64]) -> tuple[int, Any]:
    return index, checking.check_shards(store, store.layout.task(index), receipts)


def _check_values(store: Store, index: int, plan: StoredPlan) -> tuple[int, dict[str, str]]:
    return index, blocks.check_values(store, plan.load(), store.layout.task(index))


def _rewrite(
    store: Store, index: int, plan: StoredPlan, names: tuple[str, ...], read: Read | None
) -> tuple[int, dict[str, Receipt]]:
    task = store.layout.task(index)
    arrays, loaded = [array for array in task.arrays if array.name in names], plan.load()
    # Constants are cut along nothing, and need no staged input.
    from_store = store.read if task.region else partial(loaded.places.read, store.run.scratch)
    return index, blocks.rewrite_shards(store, loaded, task, arrays, read or from_store)
