"""OpenStreetMap extracts as classed shapes."""
