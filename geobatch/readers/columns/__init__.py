"""What the cells of one column mean: numbers, times, shapes and names."""
