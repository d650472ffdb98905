"""The error that SatCLIP's `analytic` harmonics were trained with, as a change of weights.

SatCLIP evaluates each harmonic as a polynomial whose coefficients were printed to 15 digits. At
degree 39 they reach 1e14 and cancel, so the lost digits change the value by up to 0.6. That
change is itself a sum of harmonics of the same order, which a first layer can absorb.

There is no BLAS or libm here. The weights are part of a job's fingerprint, so every machine must
arrive at the same bits.
"""

import math
from decimal import ROUND_HALF_UP, Context
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats

_MAX_DEGREES = 101  # as far as SatCLIP's file of formulas goes
_PRINTED = Context(prec=15, rounding=ROUND_HALF_UP)


def with_rounded_constants(weight: NDArray[Any], degrees: int) -> Floats:
    """Return weights that give, on exact harmonics, what `weight` gives on SatCLIP's."""
    if degrees > _MAX_DEGREES:
        raise ValueError(f"SatCLIP has analytic harmonics for {_MAX_DEGREES} degrees at most.")
    powers = np.zeros((degrees, degrees))  # row n is t^n as a Legendre series
    series: NDArray[Any] = np.ones(1)
    for row in powers:
        row[: len(series)] = series
        series = np.polynomial.legendre.legmulx(series)

    original = np.ascontiguousarray(weight.T, np.float64)
    changed = original.copy()
    for order in range(degrees):
        own = np.arange(order, degrees)
        sizes = np.array([_relative_norm(degree, order) for degree in own.tolist()])
        for degree in own.tolist():
            error = sum(lost * powers[power] for power, lost in _lost_digits(degree, order).items())
            lower = slice((degree - order) % 2, degree - order + 1, 2)
            shares = (np.asarray(error)[own] * sizes[degree - order] / sizes)[lower, None]
            for m in {order, -order}:
                changed[(own * (own + 1) + m)[lower]] += shares * original[degree**2 + degree + m]
    return changed.T


def _lost_digits(degree: int, order: int) -> dict[int, float]:
    """Return the error in each coefficient of the Legendre polynomial, by its power.

    SatCLIP printed those of its derivative of that order, times the norm if the order is zero.
    """
    scale = 1.0 if order else math.sqrt((2 * degree + 1) / 4) * math.sqrt(math.pi)
    errors = {}
    for k, power in enumerate(range(degree, order - 1, -2)):
        whole = (-1) ** k * math.comb(degree, k) * math.comb(2 * (degree - k), degree)
        factor = math.perm(power, order)
        exact = Fraction(whole * factor, 2**degree)
        printed = float(_PRINTED.create_decimal_from_float(float(exact) * scale))
        errors[power] = float((Fraction(printed) / Fraction(scale) - exact) / factor)
    return errors


def _relative_norm(degree: int, order: int) -> float:
    """Return a harmonic's normalising factor, less what all degrees of that order share."""
    return math.sqrt((2 * degree + 1) / math.comb(degree + order, 2 * order))
