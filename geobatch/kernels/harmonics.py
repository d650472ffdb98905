"""Real spherical harmonics, by the recurrence over degrees that is stable for every order."""

from numpy import uintp

from geobatch.kernels import Numbers
from geobatch.kernels.jit import kernel
from geobatch.kernels.lanes import LANES, like, load, multiply_add, store
from geobatch.kernels.separable import RUN, load_turns, write_staged
from geobatch.kernels.trigonometry import sin_cos

# Adding and then subtracting a small number turns far smaller ones into zero. Near the poles they
# would become subnormal, which stalls many CPUs, here and in any model that reads the features.
_NEGLIGIBLE_VALUE = 1e-20
_NEGLIGIBLE_SEED = 1e-230  # by degree 1023 an order has grown less than 1e214 times


@kernel
def fill_harmonics(
    out: Numbers,
    factors_only: bool,
    lon: Numbers,
    lat: Numbers,
    steps: Numbers,
    legendre: Numbers,
    waves: Numbers,
    staged: Numbers,
) -> None:
    """Write `out[point, feature]` or, given zero for `lon`, the factors as `out[feature, point]`.

    `steps` holds a pair (a, b) for each degree l and order m <= l, in that order:

        Q(l, m) = a sin(lat) Q(l-1, m) + b Q(l-2, m)        Q(l, l) = a cos(lat) Q(l-1, l-1)

    `legendre` keeps two degrees of Q. It is float64, as float32 would lose l² ulps at the poles.
    """
    degrees = len(waves) // 2
    for point in range(0, len(lat), LANES):
        x = load_turns(lon, point)
        for order in range(1, degrees):
            sine, cosine = sin_cos(x * order, waves)
            store(waves, 2 * order, cosine if factors_only else sine)
            store(waves, 2 * order + 1, cosine)
        store(waves, 0, 1.0)
        store(waves, 1, 1.0)
        sin_lat, cos_lat = sin_cos(load_turns(lat, point), legendre)

        seed = like(legendre, 1.0)
        step = written = 0
        for degree in range(degrees):
            parity = degree & 1
            centre = degree * degree + degree - written
            for order in range(degree + 1):
                a, b = steps[uintp(step), 0], steps[uintp(step), 1]
                step += 1
                older, newer = 2 * order + parity, 2 * order + 1 - parity
                if order < degree:
                    q = multiply_add(a * sin_lat, load(legendre, newer), b * load(legendre, older))
                else:
                    q = seed * a
                    seed = (q * cos_lat + _NEGLIGIBLE_SEED) - _NEGLIGIBLE_SEED
                    store(legendre, newer, 0.0)
                store(legendre, older, q)
                factor = (like(staged, q) + _NEGLIGIBLE_VALUE) - _NEGLIGIBLE_VALUE
                store(staged, centre - order, factor * load(waves, 2 * order))
                store(staged, centre + order, factor * load(waves, 2 * order + 1))
            count = centre + degree + 1
            if count >= RUN or degree == degrees - 1:
                write_staged(out, factors_only, point, written, staged, count)
                written += count
