"""A job's rows and their features, written straight into one Parquet file by this machine."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from geobatch.errors import SettingsError
from geobatch.io import Location, StorageOptions, locate
from geobatch.io.ahead import map_ahead
from geobatch.places import GridCells
from geobatch.places.memory import Memories
from geobatch.places.plan import Plan
from geobatch.quantise import SCALE_ATTRIBUTE, dequantise
from geobatch.query import output, tabulating
from geobatch.query.classes import Classes
from geobatch.runtime.blocks import count_missing
from geobatch.runtime.lookups import look_up
from geobatch.runtime.progress import bars, track
from geobatch.store.layout import BlockGroup
from geobatch.store.report import Report, describe_missing
from geobatch.store.status import Status
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    from geobatch.jobs.base import Job

_NO_ROWS = "Only rows can be written as Parquet. Name a store, as in out.zarr."


def write_parquet(
    job: "Job",
    target: Location,
    client: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> tuple[Report, dict[str, tuple[int, int]]]:
    """Write what an export of the job's store would hold. Also count the missing rows."""
    if client is not None:
        raise SettingsError(
            f"One machine writes a Parquet file. Leave the cluster out, or write a store and "
            f"export {target.name} from that."
        )
    if workers is not None and workers < 1:
        raise SettingsError("Give a number of local workers, 1 or more.")
    if job.places_type.members or job.places_type is GridCells:
        raise SettingsError(_NO_ROWS)
    inputs = (file.url for file in job.input_files(storage_options))
    if target.resolved().url in (locate(url, storage_options).resolved().url for url in inputs):
        raise SettingsError(f"{target} is an input of this job. Choose another output.")
    output.check_output(target, [".parquet"], overwrite=overwrite)
    missing = Counter[str]()
    with output.new_file(target, overwrite=overwrite) as path, bars(progress) as bar:
        workspace = Workspace(locate(path.parent / "scratch"), storage_options)
        plan = job.prepare_here(workspace)
        if plan.places.grid:
            raise SettingsError(_NO_ROWS)
        group = next(one for one in plan.layout.groups if any(a.feature for a in one.arrays))
        looked_up = look_up(workspace, plan, _PlanAtHand(plan, workspace.folder))
        block = partial(
            _block, replace(plan, memories=Memories(), looked_up=looked_up), workspace.folder, group
        )
        threads = workers or max(min(CPU_COUNT, MEMORY_LIMIT // (2 * plan.task_bytes)), 1)

        def tables() -> Iterator[pa.Table]:
            # The threads compute the next blocks while this one is written.
            blocks = map_ahead(block, range(group.tasks), threads, writes=True)
            for table, counts in track(
                blocks, Status("running", "writing", total=group.tasks), bar
            ):
                missing.update(counts)
                yield table

        with closing(cast(Any, tables())) as rows, path.open("wb") as file:
            output.write_parquet(rows, file)
        plan.places.require_unchanged()
        size = path.stat().st_size
    counts = {name: (missing[name], plan.places.shape[0]) for name in plan.features}
    summary = plan.summary | describe_missing(counts)
    return Report(job.kind, plan.layout, summary, stored_bytes=size), counts


@dataclass(frozen=True)
class _PlanAtHand:
    """Takes the place of a `StoredPlan`, where there is no store."""

    plan: Plan
    scratch: Location

    def load(self) -> Plan:
        return self.plan


def _block(
    plan: Plan, scratch: Location, group: BlockGroup, number: int
) -> tuple[pa.Table, dict[str, int]]:
    region = group.region(number)
    computed = plan.block(group.arrays, region, partial(plan.places.read, scratch))
    values = {array.name: np.asarray(one, array.numpy_dtype) for array, one in computed}
    flags = {array.attributes.get("missing_flags") for array in group.arrays}
    kept = [array for array in group.arrays if not array.feature and array.name not in flags]
    columns, made, missing = [tabulating.restored(one, values.__getitem__) for one in kept], [], {}
    for name, encoder in plan.features.items():
        array = plan.layout.arrays[name]
        missing[name] = count_missing(array, values[name], region)
        features = dequantise(values[name], values.get(array.attributes.get(SCALE_ATTRIBUTE, "")))
        columns += tabulating.arrow_columns(features, Classes.of(array.attributes))
        made += [f"{name}_{label}" for label in encoder.feature_names]
    header, metadata = tabulating.table_header(kept, made)
    return pa.Table.from_arrays(columns, header, metadata=metadata), missing
