"""Frame in, frame out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from geobatch.encoders import Encoder
from geobatch.encoders.recipes import named_encoders
from geobatch.errors import InputError, warn_of_empty_feature
from geobatch.interop.frame_features import FrameFeatures
from geobatch.io import StorageOptions
from geobatch.readers.table.frames import FrameColumns, as_table, frame_options, is_pandas


def features(
    frame: Any, /, features: Any, *, storage_options: StorageOptions = None, **options: Any
) -> Any:
    """Return a frame of the same kind and index, with the columns `<name>_<feature>` added.

    The values are those of a table job, but no cluster is started and nothing is written.

    Parameters
    ----------
    frame
        A frame of pandas, GeoPandas or polars, or an Arrow table. Anything else with the Arrow
        stream interface gives an Arrow table.
    features
        The encoders by name, as in `{"w": "wrap"}`, or one or a list of them.
    storage_options
        Credentials and settings for the URLs that encoders read.
    options
        Those of a table job that find and check columns: `lon`, `lat`, `geometry`, `crs`,
        `override_crs`, `centroids`, `on_invalid`, `columns`, `time`, `time_unit` and `track`.
    """
    import narwhals as nw

    chosen = frame_options(options)
    if hasattr(type(frame), "geom_type") and getattr(frame, "ndim", 0) == 1:  # a GeoSeries
        frame = frame.to_frame("geometry")
    if not (is_pandas(frame) or nw.dependencies.is_polars_dataframe(frame)):
        frame = as_table(frame)  # a stream may give its rows only once
    encoders = {name: one.loaded(storage_options) for name, one in named_encoders(features).items()}
    fitted, inputs = FrameFeatures.fit(encoders, FrameColumns.of(frame), chosen)
    names = fitted.names
    header = frame.column_names if isinstance(frame, pa.Table) else frame.columns
    if taken := set(header).intersection(names):
        raise InputError(
            f"The frame has a column {min(taken)!r} already. Drop it, or rename that feature."
        )
    blocks = dict(zip(encoders, fitted.encode_rows(inputs, CPU_COUNT), strict=True))
    for name, values in blocks.items():
        if len(values) and _is_missing(values[0]) and _is_missing(values):
            warn_of_empty_feature(name)
    if is_pandas(frame):
        return _beside_pandas(frame, fitted.encoders, blocks, names)
    columns = [one for name, own in blocks.items() for one in _arrow(fitted.encoders[name], own)]
    if isinstance(frame, pa.Table):  # Narwhals would drop the metadata, and with it any CRS
        added = pa.Table.from_arrays(columns, names)
        schema = pa.schema([*frame.schema, *added.schema], frame.schema.metadata)
        return pa.Table.from_arrays([*frame.columns, *columns], schema=schema)
    given = nw.from_native(frame, eager_only=True)
    more = nw.from_arrow(pa.Table.from_arrays(columns, names), backend=given.implementation)
    return nw.concat([given, more], how="horizontal").to_native()


def _is_missing(values: NDArray[Any]) -> bool:
    return bool((np.isnan(values) if values.dtype.kind == "f" else values == -1).all())


def _beside_pandas(
    frame: Any,
    encoders: Mapping[str, Encoder],
    blocks: Mapping[str, NDArray[Any]],
    names: Sequence[str],
) -> Any:
    """Narwhals would refuse repeated column names, and pandas takes each block without a copy."""
    import pandas as pd

    parts, start = [frame], 0
    for name, values in blocks.items():
        labels, start = names[start : start + values.shape[1]], start + values.shape[1]
        if encoders[name].class_names:
            named = pa.Table.from_arrays(list(_arrow(encoders[name], values)), labels)
            parts.append(named.to_pandas().set_axis(frame.index))
        else:
            parts.append(pd.DataFrame(values, frame.index, labels, copy=False))
        parts[-1].attrs = frame.attrs
    return pd.concat(parts, axis=1)


def _arrow(encoder: Encoder, values: NDArray[Any]) -> Iterator[pa.Array]:
    """Yield a feature's columns, with names for classes and nulls for NaN."""
    if classes := encoder.class_names:
        from geobatch.query.classes import Classes
        from geobatch.query.tabulating import arrow_columns

        yield from arrow_columns(values, Classes(tuple(classes), tuple(classes.values())))
    else:
        yield from (pa.array(column, from_pandas=True) for column in np.ascontiguousarray(values.T))
