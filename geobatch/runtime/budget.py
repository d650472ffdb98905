"""What a plan will cost, and whether the disk and the workers can bear it."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.utils import format_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT

from geobatch.errors import ResourceError
from geobatch.io import Location
from geobatch.store.plan import Plan
from geobatch.store.shards import encode_shard


@dataclass(frozen=True)
class Estimate:
    stored_bytes: int
    cpu_seconds: float


def estimate(plan: Plan, scratch: Location, *, samples: int = 6) -> Estimate:
    """Compute and compress a few blocks of each sweep, and scale up. Writes nothing."""
    read = partial(plan.read, scratch)

    def measure(index: int) -> tuple[int, float]:
        start, task = time.perf_counter(), plan.layout.task(index)
        blocks = plan.block(task.arrays, task.region, read)
        return sum(len(encode_shard(*block)) for block in blocks), time.perf_counter() - start

    total = np.zeros(2)
    for _, span in plan.layout.spans():
        if span:
            measure(span[-1])  # loads the kernels; the last block is the smallest
            picks = np.random.default_rng(0).choice(len(span), min(samples, len(span)), False)
            total += len(span) * np.mean([measure(span[pick]) for pick in picks], axis=0)
    return Estimate(int(total[0]), float(total[1]))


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


def check_memory(plan: Plan, client: Client) -> None:
    for address, worker in client.scheduler_info(n_workers=-1)["workers"].items():
        limit = worker["memory_limit"] or (MEMORY_LIMIT if address.startswith("inproc") else None)
        if limit and plan.task_bytes * worker["nthreads"] > limit:
            raise ResourceError(
                f"A task needs up to {format_bytes(plan.task_bytes)}, but worker {worker['name']} "
                f"has {format_bytes(limit)} for {worker['nthreads']} threads. "
                "Use fewer threads on each worker, or give it more memory."
            )
