"""Maps in GeoTIFF or Zarr."""
