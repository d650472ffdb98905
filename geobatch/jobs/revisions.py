"""Comparing the work of another revision of geobatch with what the same job gives today.

Most stores are untouched by most fixes, so the values decide, and not the revision's number.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from geobatch.encoders.recipes import from_recipe
from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.store import checking
from geobatch.store.documents import publish, read_json, with_state
from geobatch.store.layout import Layout, Task
from geobatch.store.metadata import PLAN, RECIPE
from geobatch.store.plan import Plan
from geobatch.store.reading import Store
from geobatch.store.recipe import Recipe
from geobatch.store.run import WRITE_STAGE, Run
from geobatch.store.shards import encode_shard
from geobatch.store.writing import holds, receipt_for

_BLOCKS_RECOMPUTED = 8


def changed_values(
    run: Run, plan: Plan, scratch: Location, *, recompute: bool = False
) -> str | None:
    """Say why a run's shards are not those of a plan that was just prepared in `scratch`.

    Features follow from the encoders and the stored input, so only those are compared. With
    `recompute`, a sample of the features is too, for encoders that might have been edited.
    """
    name = next(_changed(run, plan, scratch, recompute), None)
    return name and f"this version of geobatch gives other values for {name}"


def adopt(run: Run, plan: Plan, recipe: Recipe) -> None:
    """Make an unfinished run today's, and keep its shards. The recipe marks that, so it is last."""
    stored = Layout(**read_json(run.folder / PLAN)["layout"])
    sweeps = tuple(
        sweep.model_copy(
            update={
                "arrays": tuple(
                    array.model_copy(
                        update={"attributes": plan.layout.arrays[array.name].attributes}
                    )
                    for array in sweep.arrays
                )
            }
        )
        for sweep in stored.sweeps
    )
    layout = Layout(attributes=plan.layout.attributes, sweeps=sweeps)
    run.save_plan(plan.model_copy(update={"layout": layout}), replace=True)
    publish(run.folder, RECIPE, recipe.document, recipe.state, replace=True)


def _changed(run: Run, plan: Plan, scratch: Location, recompute: bool) -> Iterator[str]:
    store = Store(run.store, run.fingerprint)
    yield from _changed_arrays(store.layout, plan.layout)
    for name, encoder in plan.features.items():
        if from_recipe(with_state(store.plan["features"][name], run.folder)) != encoder:
            yield name
    if store.plan.get("mask") != plan.model_dump(mode="json", include={"mask"}).get("mask"):
        yield "the mask"

    layout, finished = store.layout, run.committed
    receipts = checking.read_receipts(store) if finished else np.zeros((layout.shards, 2))
    done = [True] * layout.tasks if finished else run.done(WRITE_STAGE, layout.tasks)

    def changed_copies(task: Task) -> list[str]:
        expected = dict(
            zip((a.name for a in task.arrays), receipts[task.rows].tolist(), strict=True)
        )
        copies = [array for array in task.arrays if array.origin != "encoder"]
        changed = []
        for array, values in plan.block(copies, task.region, partial(plan.read, scratch)):
            # The receipt speaks for a shard even if that is lost.
            if list(receipt_for(encode_shard(array, values))) != expected[array.name]:
                file = store.location / task.key(array)
                if file.stat() is None and not finished:
                    continue
                if not (file.stat() and holds(plan, array, task.region, file.read(), values)):
                    changed.append(array.name)
        return changed

    tasks = (layout.task(index) for index in range(layout.tasks) if done[index])
    with_copies = (t for t in tasks if any(array.origin != "encoder" for array in t.arrays))
    for names in map_ahead(changed_copies, with_copies, store.location.requests_at_once):
        yield from names
    for index in checking.pick_tasks(layout, _BLOCKS_RECOMPUTED * recompute):
        with suppress(DamagedStoreError):
            yield from checking.check_values(store, plan, layout.task(index))


def _changed_arrays(stored: Layout, today: Layout) -> Iterator[str]:
    yield from sorted(set(stored.arrays) ^ set(today.arrays))
    for name, before in stored.arrays.items():
        now = today.arrays[name]
        # The attributes of a copied column hold its unit and its type.
        reread = before.origin == "input" and before.attributes | now.attributes != (
            now.attributes | before.attributes
        )
        if reread or (before.dims, before.shape, before.dtype) != (now.dims, now.shape, now.dtype):
            yield name
