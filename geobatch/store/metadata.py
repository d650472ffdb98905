"""The `zarr.json` documents: the placeholder root, the arrays' and the real root."""

import json
from dataclasses import dataclass
from typing import Any

from geobatch._version import __version__
from geobatch.errors import StoreError
from geobatch.io import Location
from geobatch.store.layout import VARIABLE_LENGTH, Layout, ShardedArray
from geobatch.store.shards import codecs

FORMAT_VERSION = 2
ZARR_JSON = "zarr.json"
RECIPE = "recipe.json"
MANIFEST = "manifest.json"
RECEIPTS = "receipts.npy"
MISSING = "missing.json"
ERRORS = "errors.json"
OWN_FOLDER = "_geobatch"
GROUP = {"zarr_format": 3, "node_type": "group"}

# Zarr readers must refuse a document with an unknown key like this, and they quote it.
_UNFINISHED = "geobatch_run_is_unfinished"
_NOT_OUR_DOCUMENT = (AttributeError, KeyError, TypeError, ValueError)


@dataclass(frozen=True)
class Root:
    """What a store's root says about the job that wrote it."""

    fingerprint: str
    finished: bool

    @staticmethod
    def read(store: Location) -> "Root | None":
        """Return None unless geobatch wrote this store."""
        try:
            document = json.loads((store / ZARR_JSON).read())
            identity = document.get("attributes") or {}
            if "geobatch:fingerprint" not in identity:
                identity = _lost_identity(store)
            version = identity["geobatch:format_version"]
            root = Root(identity["geobatch:fingerprint"], _UNFINISHED not in document)
        except (FileNotFoundError, NotADirectoryError, *_NOT_OUR_DOCUMENT):
            return None
        if version not in range(1, FORMAT_VERSION + 1):
            raise StoreError(
                f"{store} has format version {version}, and this geobatch ({__version__}) knows "
                f"versions up to {FORMAT_VERSION}. Upgrade geobatch."
            )
        # xarray copies attributes into whatever a user derives from a store, but not the folder.
        folder = job_folder(store, root.fingerprint)
        if root.finished and not ((folder / RECIPE).stat() or (folder / RECEIPTS).stat()):
            return None
        return root


def _lost_identity(store: Location) -> dict[str, Any]:
    """xarray replaces the root's attributes when it adds a variable. The job's folder stays."""
    jobs = (store / OWN_FOLDER).children()
    # The receipts are stored only once every shard is.
    [fingerprint] = (job for job in jobs if (job_folder(store, job) / RECEIPTS).stat())
    version = json.loads((job_folder(store, fingerprint) / RECIPE).read())["format_version"]
    return {"geobatch:format_version": version, "geobatch:fingerprint": fingerprint}


def job_folder(store: Location, fingerprint: str) -> Location:
    """Named by the job, so that a new job can prepare inside a store that it will replace."""
    return store / OWN_FOLDER / fingerprint


def placeholder_root(fingerprint: str) -> dict[str, Any]:
    return {**GROUP, _UNFINISHED: {"must_understand": True}, "attributes": _identity(fingerprint)}


def finished_root(layout: Layout, fingerprint: str) -> dict[str, Any]:
    arrays = {name: array_document(array) for name, array in layout.arrays.items()}
    return {
        **GROUP,
        "attributes": layout.attributes | _identity(fingerprint),
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }


def array_document(array: ShardedArray) -> dict[str, Any]:
    fill: Any
    if array.dtype in VARIABLE_LENGTH:
        fill = ""
    else:
        fill = {"f": "NaN", "b": False}.get(array.numpy_dtype.kind, array.fill)
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(array.shape),
        "dimension_names": list(array.dims),
        "data_type": array.dtype,
        "fill_value": fill,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(array.shards)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": codecs(array),
        "attributes": array.attributes,
    }


def _identity(fingerprint: str) -> dict[str, Any]:
    return {
        "geobatch:format_version": FORMAT_VERSION,
        "geobatch:fingerprint": fingerprint,
        "geobatch:version": __version__,
    }
