"""Comparing the work in a store with what the same job gives today.

Most stores are untouched by most fixes, so the values decide, and not a revision's number.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from geobatch.encoders.recipes import from_recipe
from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.jobs.code import own_code
from geobatch.places import Places
from geobatch.places.lattice.blocks import Lattice
from geobatch.places.plan import Plan
from geobatch.runtime import blocks
from geobatch.store import checking
from geobatch.store.documents import with_state
from geobatch.store.layout import Layout, Task
from geobatch.store.reading import Store
from geobatch.store.receipts import ReceiptTable
from geobatch.store.recipe import Recipe, differing
from geobatch.store.run import WRITE_STAGE, Run
from geobatch.store.shards import encode_shard
from geobatch.store.writing import receipt_for

_BLOCKS_RECOMPUTED = 4

Receipts = Mapping[int, Sequence[Sequence[int]]]
"""For each task that is done, the size and checksum of each of its shards."""


def stale_feature(run: Run) -> str | None:
    """Name a feature of the user's own encoder, if a sample of its blocks has other values now."""
    store = Store(run.store, run.fingerprint)
    plan, receipts = Plan.load(run, type(Places.of(store))), _receipts(store, run)
    own = {name for name, encoder in plan.features.items() if own_code([encoder])}
    tasks = {index: store.layout.task(index) for index in receipts}

    def size(index: int) -> int:
        shards = zip(tasks[index].arrays, receipts[index], strict=True)
        return sum(receipt[0] for array, receipt in shards if array.feature in own)

    # Under a mask most blocks are empty, and would show nothing.
    filled = sorted(filter(size, tasks), key=size, reverse=True)
    filled = [index for index in filled if 2 * size(index) >= size(filled[0])]
    for index in random.sample(filled, min(_BLOCKS_RECOMPUTED, len(filled))):
        task = tasks[index]
        if not checking.check_shards(store, task, receipts[index]):
            arrays = tuple(array for array in task.arrays if array.feature in own)
            with suppress(Exception):  # it may need a device or a file that only the workers have
                for name in blocks.check_values(store, plan, task._replace(arrays=arrays)):
                    return name
    return None


def changed_array(run: Run, plan: Plan, scratch: Location) -> str | None:
    """Name what differs between a run's work and a plan that was just prepared in `scratch`.

    Features follow from the encoders and the places' own arrays, so only those are compared.
    """
    return next(_changes(Store(run.store, run.fingerprint), run, plan, scratch), None)


def adopt(run: Run, plan: Plan, recipe: Recipe) -> None:
    """Make an unfinished run today's, and keep its shards. The recipe marks that, so it is last."""
    earlier, layout = run.manifest_file, run.manifest()["layout"]
    for array in (array for group in layout["groups"] for array in group["arrays"]):
        array["attributes"] = plan.layout.arrays[array["name"]].attributes
    layout = Layout(attributes=plan.layout.attributes, groups=layout["groups"])
    # The shards that are still to come are computed in the same way as those that it has.
    lattices = {name: Lattice(**one) for name, one in run.manifest()["lattices"].items()}
    replace(plan, layout=layout, lattices=lattices).save(run, replace=True)
    if earlier != run.manifest_file:
        earlier.delete()
    run.save_recipe(recipe, replace=True)


def _receipts(store: Store, run: Run) -> Receipts:
    layout = store.layout
    if run.committed:
        table, done = checking.read_receipts(store), list(range(layout.tasks))
    else:
        done = [index for index, flag in enumerate(run.done(WRITE_STAGE, layout.tasks)) if flag]
        table = ReceiptTable(run, layout).complete(done)
    return {index: table[layout.task(index).rows, :2].tolist() for index in done}


def _changes(store: Store, run: Run, plan: Plan, scratch: Location) -> Iterator[str]:
    yield from _changed_declarations(store.layout, plan.layout)
    for name, encoder in plan.features.items():
        if from_recipe(with_state(store.manifest["features"][name], run.folder)) != encoder:
            yield name
    yield from differing(*(one.model_dump(mode="json") for one in (Places.of(store), plan.places)))
    receipts = _receipts(store, run)

    def changed_copies(index: int) -> list[str]:
        task: Task = store.layout.task(index)
        expected = dict(zip((array.name for array in task.arrays), receipts[index], strict=True))
        copies = [array for array in task.arrays if not array.feature]
        changed = []
        for array, values in plan.block(copies, task.region, partial(plan.places.read, scratch)):
            # The receipt speaks for a shard even if that is lost.
            if receipt_for(encode_shard(array, values)) != tuple(expected[array.name]):
                file = store.location / task.key(array)
                if not (
                    file.stat() and blocks.holds(plan, array, task.region, file.read(), values)
                ):
                    changed.append(array.name)
        return changed

    for names in map_ahead(changed_copies, receipts, store.location.requests_at_once):
        yield from names


def _changed_declarations(stored: Layout, today: Layout) -> Iterator[str]:
    yield from sorted(set(stored.arrays) ^ set(today.arrays))
    for name, before in stored.arrays.items():
        now = today.arrays[name]
        # The attributes of a copied column hold its unit and its type.
        shared = before.attributes.keys() & now.attributes.keys()
        retyped = before.origin == "input" and shared & {
            *differing(before.attributes, now.attributes)
        }
        if retyped or (before.dims, before.shape, before.dtype) != (now.dims, now.shape, now.dtype):
            yield name
