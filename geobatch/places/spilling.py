"""A Dataset in memory, written to the scratch folder so that any worker can read it."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash
from dask.system import CPU_COUNT

from geobatch.io import Location
from geobatch.io.ahead import map_ahead
from geobatch.places.base import Places
from geobatch.places.datasets import DatasetInput
from geobatch.places.derived import SPILLED, SPILLED_ARRAYS, Derived, DerivedRows
from geobatch.store.documents import publish, read_json, with_state
from geobatch.store.layout import BlockGroup, Grain, Region, ShardedArray, Variable
from geobatch.store.shards import Values, encode_shard

_PLACES = "places.json"
_MEANING = ("units", "calendar", "arrow_type", "original_name")


def dataset_digest(source: DatasetInput) -> str:
    """Identify it by its content. Dask's own token stays the same when its files change."""
    # Nothing that a library or a later release may spell otherwise, such as a CRS's definition.
    places = source.places()
    about = (
        places.model_dump(mode="json", include={"crs", "axes", "coordinates", "rows"}),
        [(name, one.dims, one.width) for name, one in places.offered.items()],
        [(one.name, one.dtype, *map(one.attributes.get, _MEANING)) for one in places.copied],
    )
    digest = xxhash.xxh3_128(json.dumps(about, sort_keys=True).encode())
    for part in _each_block(source, lambda _, __, values: _digest(values)):
        digest.update(part)
    return digest.hexdigest()


def spill_dataset(source: DatasetInput, folder: Location) -> None:
    if (folder / _PLACES).stat():
        return

    def write(array: ShardedArray, region: Region, values: Values) -> None:
        (folder / array.key(array.shard_of(region))).write(encode_shard(array, values))

    for _ in _each_block(source, write):
        pass
    arrays = {name: group.arrays[0].model_dump() for name, group in _groups(source).items()}
    publish(folder, SPILLED_ARRAYS, arrays, {})
    state: dict[str, Any] = {}
    places = source.places()
    document = {"kind": places.kind, **places.model_dump(mode="json", context=state)}
    publish(folder, _PLACES, document, state)


def spilled_places(folder: Location) -> Derived:
    fields = with_state(read_json(folder / _PLACES), folder)
    places = Places.named(fields.pop("kind"))(**fields, staged={SPILLED: folder.url})
    assert isinstance(places, Derived)
    return places


def _groups(source: DatasetInput) -> dict[str, BlockGroup]:
    """Cut each variable and column by itself. The arrays get numbers, as a name may be any text."""
    places, groups = source.places(), dict[str, BlockGroup]()
    for name, one in places.offered.items():
        dtype = "float64" if one.is_double else "float32"
        variable = Variable(name=f"array-{len(groups)}", dims=(*one.dims, ""), dtype=dtype)
        grain = Grain(dict(zip(one.dims, one.grain, strict=True)), 0)
        groups[name] = BlockGroup.cut(
            [variable], places.sizes | {"": one.width}, one.dims, grain=grain
        )
    for column in places.copied if isinstance(places, DerivedRows) else ():
        variable = column.model_copy(update={"name": f"array-{len(groups)}", "attributes": {}})
        groups[column.name] = BlockGroup.cut([variable], places.sizes, column.dims)
    return groups


def _digest(values: Values) -> bytes:
    is_numbers = isinstance(values, np.ndarray) and values.dtype != object
    return xxhash.xxh3_128_digest(
        values.tobytes() if is_numbers else ascii(values.tolist()).encode()
    )


def _each_block[Result](
    source: DatasetInput, use: Callable[[ShardedArray, Region, Values], Result]
) -> Iterator[Result]:
    offered = source.places().offered

    def work(block: tuple[str, ShardedArray, Region]) -> Result:
        name, array, region = block
        if name in offered:
            values = source.window(name, region).reshape(array.shape_of(region))
        else:
            values = source.columns([name], region)[name]
        return use(array, region, values)

    blocks = (
        (name, group.arrays[0], group.region(number))
        for name, group in _groups(source).items()
        for number in range(group.tasks)
    )
    return map_ahead(work, blocks, CPU_COUNT, writes=True)
