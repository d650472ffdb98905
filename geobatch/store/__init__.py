"""The Zarr store: its layout, its shards, and the life of the run that writes it."""
