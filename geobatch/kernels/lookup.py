"""Small integers as the values that they stand for."""

from geobatch.kernels import Numbers
from geobatch.kernels.jit import kernel


@kernel
def look_up(table: Numbers, codes: Numbers, out: Numbers) -> None:
    """NumPy's `take` would first widen every code to eight bytes."""
    for i in range(codes.size):
        out[i] = table[codes[i]]
