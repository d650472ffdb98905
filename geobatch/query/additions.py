"""What xarray did to a store after its job finished: variables added, or lengths changed."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from geobatch.errors import StoreError
from geobatch.store.documents import read_json
from geobatch.store.metadata import ZARR_JSON
from geobatch.store.reading import Store


def added_variables(store: Store, root: Mapping[str, Any]) -> xr.Dataset | None:
    """Open the arrays that the job did not write. Raise if one that it wrote has other lengths."""
    own, consolidated = store.layout.arrays, root.get("consolidated_metadata")
    if consolidated:
        documents = consolidated["metadata"]
    else:
        files = {name: store.location / name / ZARR_JSON for name in store.location.children()}
        files.pop(ZARR_JSON, None)
        documents = {name: read_json(file) for name, file in files.items() if file.stat()}
    shapes = {name: one["shape"] for name, one in documents.items() if "shape" in one}
    for name in sorted(own.keys() & shapes.keys()):
        for dim, written, now in zip(own[name].dims, own[name].shape, shapes[name], strict=False):
            if written != now:
                raise StoreError(
                    f"{store.location} was changed after its job finished: {name} has {now:,} "
                    f"values along {dim}, and the job wrote {written:,}. Read it with "
                    "xarray.open_zarr, or run the job again with overwrite."
                )
    if all(name in own or "/" in name for name in shapes):  # a slash leads into another group
        return None
    added: xr.Dataset = xr.open_zarr(
        store.location.zarr_store(), consolidated=bool(consolidated), drop_variables=list(own)
    )
    return added
