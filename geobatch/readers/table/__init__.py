"""A whole table: read once, checked, and spilled in parts that tasks read by row range."""
