"""Fine rasters of a network: run it on a lattice, interpolate the cells, and check the result."""
