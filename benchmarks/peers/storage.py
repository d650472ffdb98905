"""A path or a bucket's URL, as zarr-python takes it."""

import obstore
from zarr.storage import ObjectStore


def store_at(path):
    """obstore is zarr-python's fastest way to a bucket."""
    if "://" not in str(path):
        return path
    return ObjectStore(obstore.store.from_url(path, client_options={"allow_http": True}))
