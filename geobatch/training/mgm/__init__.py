"""The Masked Geospatial Model: a transformer that learns the classes of a tile from its shapes."""
