"""The fastest ways to encode positions without geobatch, each on one core."""

import numpy as np

BLOCK = 1024  # points at a time, so that NumPy's temporaries stay in the cache


def unit_vectors(lon, lat, dtype):
    x, y = np.radians(lon), np.radians(lat)
    cos_y = np.cos(y)
    return np.stack([cos_y * np.cos(x), cos_y * np.sin(x), np.sin(y)], axis=-1).astype(dtype)


def multiscale(name, lon, lat, frequencies):
    """Evaluate a published formula in float64, a block at a time, and keep float32."""
    out = None
    for start in range(0, len(lon), BLOCK):
        x, y = (np.radians(axis[start : start + BLOCK, None]) for axis in (lon, lat))
        columns = FORMULAS[name](x, y, x * frequencies, y * frequencies)
        if out is None:
            out = np.empty((len(lon), columns.shape[1]), np.float32)
        out[start : start + BLOCK] = columns
    return out


def _interleave(*terms):
    return np.stack(terms, axis=-1).reshape(len(terms[0]), -1)


def _grid(x, y, xs, ys):
    return np.hstack([_interleave(np.sin(u), np.cos(u)) for u in (xs, ys)])


def _theory(x, y, xs, ys):
    directions = xs, -xs / 2 + ys * 0.75**0.5, -xs / 2 - ys * 0.75**0.5
    return _interleave(*(wave(u) for u in directions for wave in (np.sin, np.cos)))


def _sphere(*, mixed, plus):
    def formula(x, y, xs, ys):
        sin_y, cos_y, sin_x, cos_x = np.sin(ys), np.cos(ys), np.sin(xs), np.cos(xs)
        axes = (sin_y, cos_y, sin_x, cos_x) if plus else (sin_y,)
        if not mixed:
            return _interleave(*axes, cos_y * cos_x, cos_y * sin_x)
        ring = np.cos(y)
        return _interleave(*axes, cos_y * np.cos(x), ring * cos_x, cos_y * np.sin(x), ring * sin_x)

    return formula


def _dfs(x, y, xs, ys):
    sin_y, cos_y, sin_x, cos_x = np.sin(ys), np.cos(ys), np.sin(xs), np.cos(xs)
    products = np.hstack([sin_x, cos_x])[:, :, None] * np.hstack([sin_y, cos_y])[:, None, :]
    return np.hstack([products.reshape(len(x), -1), _interleave(sin_y, cos_y, sin_x, cos_x)])


FORMULAS = {
    "space2vec_grid": _grid,
    "space2vec_theory": _theory,
    "sphere_c": _sphere(mixed=False, plus=False),
    "sphere_c_plus": _sphere(mixed=False, plus=True),
    "sphere_m": _sphere(mixed=True, plus=False),
    "sphere_m_plus": _sphere(mixed=True, plus=True),
    "dfs": _dfs,
}
