"""Sine and cosine of `Lanes`, without the call to libm that would stop a loop from vectorising.

Angles are in turns, so that reducing them is exact however large they are. Keep them in float64
where they can be large: only the reduced angle takes the precision of `model`, an array or lanes.
The absolute error is under 3e-7 in float32 and 5e-16 in float64.
"""

from typing import Any

from geobatch.kernels.jit import helper
from geobatch.kernels.lanes import Lanes, greater, lesser, like, polynomial

# sin(2πr) / r as a polynomial in r², interpolated at Chebyshev nodes for |r| <= 1/4.
# The float32 ones are nudged so that the peak is exactly 1.
_SINGLE = (6.283185, -41.341667, 81.602325, -76.58117, 39.759827)
_DOUBLE = (
    6.283185307179586,
    -41.341702240399755,
    81.60524927607362,
    -76.70585975282492,
    42.058693925428685,
    -15.0946416761179,
    3.8199280942271643,
    -0.7177337921413454,
    0.10089695501646812,
)


@helper
def sin_cos(turns: Lanes, model: Any) -> tuple[Lanes, Lanes]:
    """Return the sine and the cosine. One that the caller ignores costs nothing."""
    angle = like(model, turns - round(turns))
    rising = greater(lesser(angle, 0.5 - angle), -0.5 - angle)
    falling = 0.25 - abs(angle)
    sine = rising * polynomial(rising * rising, _SINGLE, _DOUBLE)
    return sine, falling * polynomial(falling * falling, _SINGLE, _DOUBLE)
