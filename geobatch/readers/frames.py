"""A GeoDataFrame as input: a GeoParquet file that exists only in the caller's memory."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

from pydantic import PrivateAttr

from geobatch.errors import InputError
from geobatch.io import Location
from geobatch.settings import Value


class Frame(Value):
    """Settings hold its digest, and the job spills its content before it starts."""

    digest: str
    _content: bytes | None = PrivateAttr(None)

    @classmethod
    def of(cls, frame: Any, columns: Sequence[str]) -> Self:
        """Take a snapshot of a GeoDataFrame's or GeoSeries' shapes, and the named columns."""
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        from geobatch.geometry.flat import to_wkb
        from geobatch.readers.layers import check_columns, layer_crs

        crs = layer_crs(frame.crs, "The GeoDataFrame")
        check_columns(columns, list(map(str, getattr(frame, "columns", ()))), "The GeoDataFrame")
        geometry = "_".join(["geometry", *columns])
        arrays = {geometry: to_wkb(np.asarray(frame.geometry))}
        for name in columns:
            try:
                arrays[name] = pa.array(frame[name])
            except (pa.ArrowInvalid, pa.ArrowTypeError):  # values of several types
                arrays[name] = pa.array(frame[name].astype("string"))
        geo = {"primary_column": geometry, "columns": {geometry: {"encoding": "WKB", "crs": crs}}}
        sink = pa.BufferOutputStream()
        table = pa.table(arrays, metadata={"geo": json.dumps(geo)})
        pq.write_table(table, sink, compression="none", use_dictionary=False)
        content = sink.getvalue().to_pybytes()
        snapshot = cls(digest=hashlib.sha256(content).hexdigest())
        snapshot._content = content
        return snapshot

    def file(self, folder: Location) -> Location:
        return folder / f"frames/{self.digest}/frame.parquet"

    def spill(self, folder: Location) -> None:
        if self._content is None:
            raise InputError("This job's input was a GeoDataFrame. Make the job from it again.")
        self.file(folder).write(self._content)
