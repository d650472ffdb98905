"""What a job encodes: the cells of a grid, the rows of a table, or the entities of map tiles."""
