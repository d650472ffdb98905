"""What a plan will cost, and whether the disk and the workers can bear it."""

import random
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT
from numpy.typing import NDArray

from geobatch.errors import ResourceError
from geobatch.io import Location
from geobatch.places.plan import Plan
from geobatch.store.report import Estimate
from geobatch.store.shards import encode_shard, index_bytes

_MOST_SAMPLES = 200
_MOST_SECONDS = 5.0
_USABLE_MEMORY = 0.8  # beyond it, Dask pauses a worker


def estimate(plan: Plan, scratch: Location) -> Estimate:
    """Compute and compress random blocks of each group, and scale up. Writes nothing."""
    total = np.zeros(2)
    for group, span in plan.layout.spans():
        if group.block and span:
            total += len(span) * _mean_cost(plan, scratch, span)
    return Estimate(int(total[0]), float(total[1]))


def _mean_cost(plan: Plan, scratch: Location, span: range) -> NDArray[np.float64]:
    """Return a task's bytes and seconds, sampled until the bytes are known to about a tenth."""

    def measure(index: int) -> tuple[int, float]:
        start, task = time.perf_counter(), plan.layout.task(index)
        blocks = plan.block(task.arrays, task.region, partial(plan.places.read, scratch))
        return sum(len(encode_shard(*block)) for block in blocks), time.perf_counter() - start

    # Under a mask most blocks may be empty, and a few of those say nothing about the rest.
    costs: list[tuple[int, float]] = []
    warm = False
    for index in random.Random(0).sample(span, min(_MOST_SAMPLES, len(span))):
        cost = measure(index)
        empty_bytes = sum(map(index_bytes, plan.layout.task(index).arrays))
        if not warm and cost[0] > empty_bytes:
            cost, warm = measure(index), True  # the first time loads the kernels
        costs.append(cost)
        sizes, seconds = np.transpose(costs)
        settled = len(costs) >= 4 and sizes.std() < 0.1 * sizes.mean() * len(costs) ** 0.5
        if warm and (settled or seconds.sum() > _MOST_SECONDS):
            break
    return np.asarray(np.mean(costs, axis=0))


def check_disk(plan: Plan, store: Location, scratch: Location, *, share_left: float) -> None:
    free = store.free_bytes()
    if free is None or plan.layout.nbytes * share_left < 0.95 * free:
        return
    # Only a job that would not fit uncompressed is worth measuring.
    needed = int(estimate(plan, scratch).stored_bytes * share_left)
    if needed > free:
        raise ResourceError(
            f"The store needs about {format_bytes(needed)} more, but {format_bytes(free)} is free "
            f"at {store}. Free some space, write elsewhere, or ask for less."
        )


def check_memory(task_bytes: int, workers: Mapping[str, Any]) -> None:
    for address, worker in workers.items():
        limit = worker["memory_limit"] or (MEMORY_LIMIT if address.startswith("inproc") else None)
        if limit and task_bytes * worker["nthreads"] > _USABLE_MEMORY * limit:
            raise ResourceError(
                f"A task needs up to {format_bytes(task_bytes)}, but worker {worker['name']} "
                f"has {format_bytes(limit)} for {worker['nthreads']} threads. "
                "Use fewer threads on each worker, or give it more memory."
            )
