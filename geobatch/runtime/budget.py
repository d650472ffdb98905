"""What a plan will cost, and whether the disk and the workers can bear it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT
from numpy.typing import NDArray

from geobatch.coordinates import Floats
from geobatch.errors import ResourceError
from geobatch.io import Location
from geobatch.places.plan import Plan
from geobatch.places.survey import survey
from geobatch.runtime.blocks import count_missing
from geobatch.store.report import Estimate
from geobatch.store.shards import encode_shard
from geobatch.store.writing import receipt_for

_FEWEST_SAMPLES, _ENOUGH_SAMPLES, _MOST_SAMPLES = 3, 8, 64
_MOST_SECONDS = 2.0  # for each stratum
_PRECISION = 0.02
_GOLDEN = (5**0.5 - 1) / 2  # however many of its multiples are taken, their fractions lie evenly
_STARTUP_SECONDS = 1.0  # to start a local cluster, check it, and commit the store
_TASK_SECONDS = 0.001  # the driver sends a task, lists its shards, and deletes its receipt
_LARGE_WRITE_BYTES = 2**20
_USABLE_MEMORY = 0.8  # beyond it, Dask pauses a worker

Cost = tuple[float, float, float]
"""A task's stored bytes, its seconds of computing, and its seconds of writing."""


def estimate(plan: Plan, scratch: Location, *, preparing_seconds: float = 0) -> Estimate:
    """Compute a sample of blocks, write them to a temporary `scratch`, and scale up."""
    measure = partial(_measure, plan, scratch, write=True)
    total, streaming, longest = np.zeros(3), 0.0, 0.0
    for tasks, weights, stands_for in _strata(plan):
        rates = _cost_per_weight(measure, tasks, weights, stands_for)
        total += (cost := rates * (weights @ stands_for))
        streaming += cost[2] * (cost[0] / stands_for.sum() > _LARGE_WRITE_BYTES)
        longest = max(longest, rates[1:].sum() * weights.max())
    stored, computing, writing = total
    # The cores share the work, but large writes queue for one disk, and a task is never split.
    seconds = max((computing + writing) / CPU_COUNT, streaming, longest)
    seconds += _STARTUP_SECONDS + _TASK_SECONDS * plan.layout.tasks
    return Estimate(
        stored_bytes=int(stored),
        cpu_seconds=float(preparing_seconds + computing),
        seconds=float(preparing_seconds + seconds),
        cores=CPU_COUNT,
    )


def check_disk(plan: Plan, store: Location, scratch: Location, done: bytearray) -> None:
    free = store.free_bytes()
    largest_task = max(group.block_bytes for group in plan.layout.groups)
    if free is None or min(plan.layout.nbytes, largest_task * done.count(False)) < 0.95 * free:
        return
    # Only a job that would not fit uncompressed is worth measuring.
    measure = partial(_measure, plan, scratch, write=False)
    needed = sum(
        _cost_per_weight(measure, tasks, weights, stands_for)[0] * (weights @ stands_for)
        for tasks, weights, stands_for in _strata(plan, done)
    )
    if needed > free:
        raise ResourceError(
            f"The store needs about {format_bytes(int(needed))} more, but {format_bytes(free)} is "
            f"free at {store}. Free some space, write elsewhere, or ask for less."
        )


def _strata(
    plan: Plan, done: bytearray | None = None
) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
    """Yield the empty, the partly filled and the full blocks of each group that are still to do.

    Each task comes with a weight that its cost should follow, and how many tasks it stands for.
    """
    for group, span in plan.layout.spans():
        if not span:
            continue
        if not group.block:
            if not (done and done[span.start]):
                yield np.array(span), np.ones(1), np.ones(1)
            continue
        found = survey(plan.places, group)
        tasks, full = span.start + found.blocks, math.prod(group.block.values())
        to_do = ~np.frombuffer(done, bool)[tasks] if done else np.ones(len(tasks), bool)
        # The missing part of a chunk compresses only in part, and every task has a fixed cost.
        weights = (found.items + found.in_chunks) / 2 + full / 100
        kinds = np.sign(found.items) + (found.items == full)
        for kind in np.unique(kinds[to_do]):
            chosen = np.flatnonzero(to_do & (kinds == kind))
            chosen = chosen[np.argsort(weights[chosen], kind="stable")]
            yield tasks[chosen], weights[chosen], found.stands_for[chosen]


def _cost_per_weight(
    measure: Callable[[int], Cost], tasks: NDArray[np.intp], weights: Floats, stands_for: Floats
) -> Floats:
    """Pick tasks in proportion to their weight, until their bytes are known well enough."""
    shares = np.cumsum(weights * stands_for) / (weights @ stands_for)
    costs: dict[int, Floats] = {}
    picks: list[int] = []
    for fraction in (0.5 + _GOLDEN * np.arange(_MOST_SAMPLES)) % 1:
        picks.append(pick := int(np.searchsorted(shares, fraction)))
        if pick in costs:
            continue
        costs[pick] = np.divide(measure(int(tasks[pick])), weights[pick])
        sizes = np.array([cost[0] for cost in costs.values()])
        spent = sum(cost[1:].sum() * weights[one] for one, cost in costs.items())
        settled = sizes.std() <= _PRECISION * sizes.mean() * len(sizes) ** 0.5
        enough = len(costs) >= _ENOUGH_SAMPLES and settled
        if enough or (len(costs) >= _FEWEST_SAMPLES and spent > _MOST_SECONDS):
            break
    # A block that stands out may have been the first to load some kernel or weights.
    usual = np.median([one[1:].sum() for one in costs.values()]) * (len(costs) >= _FEWEST_SAMPLES)
    for pick, cost in costs.items():
        if cost[1:].sum() > 1.3 * usual:
            costs[pick] = np.divide(measure(int(tasks[pick])), weights[pick])
    return np.asarray(np.mean([costs[pick] for pick in picks], axis=0))


def _measure(plan: Plan, scratch: Location, index: int, *, write: bool) -> Cost:
    start, task = time.perf_counter(), plan.layout.task(index)
    shards = []
    for array, values in plan.block(task.arrays, task.region, partial(plan.places.read, scratch)):
        shards.append(shard := encode_shard(array, values))
        receipt_for(shard)  # a task spends time on its receipt too
        if array.feature and isinstance(values, np.ndarray):
            count_missing(array, values, task.region)
    computed = time.perf_counter()
    contents = [*shards, memoryview(b"a receipt")] if write else []
    files = [scratch / f"trial-{index}-{number}" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write(content)
    cost = sum(map(len, shards)), computed - start, time.perf_counter() - computed
    for file, content in zip(files, contents, strict=True):
        if len(content) > _LARGE_WRITE_BYTES:  # deleting slows the next write, so small files stay
            file.delete()
    return cost


def check_memory(task_bytes: int, workers: Mapping[str, Any], shared_bytes: int = 0) -> None:
    besides = f", and repeated places take {format_bytes(shared_bytes)}" if shared_bytes else ""
    for address, worker in workers.items():
        limit = worker["memory_limit"] or (MEMORY_LIMIT if address.startswith("inproc") else None)
        if limit and task_bytes * worker["nthreads"] + shared_bytes > _USABLE_MEMORY * limit:
            raise ResourceError(
                f"A task needs up to {format_bytes(task_bytes)}{besides}, but worker "
                f"{worker['name']} has {format_bytes(limit)} for {worker['nthreads']} threads. "
                "Use fewer threads on each worker, or give it more memory."
            )
