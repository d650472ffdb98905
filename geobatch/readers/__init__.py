"""Everything that reads a user's file: tables and shapes as Arrow batches, rasters as windows."""
