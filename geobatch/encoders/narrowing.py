"""Converting an encoder's values to its output type, without losing one unseen."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from geobatch.errors import InputError

if TYPE_CHECKING:
    from geobatch.encoders.base import Encoder


def narrowed(
    encoder: "Encoder", out: NDArray[Any], again: Callable[["Encoder"], NDArray[Any]]
) -> NDArray[Any]:
    """Convert to the encoder's output type, and refuse a value that it cannot hold.

    `again` computes `out` with another encoder. In float64 it tells a value that overflowed
    from one that is really infinite.
    """
    if (narrow := out).dtype != encoder.output_dtype:
        with np.errstate(over="ignore"):
            narrow = out.astype(encoder.output_dtype)
    if encoder.always_fits or narrow.itemsize == 8:
        return narrow
    if narrow.dtype.kind != "f":
        lost = out[out != narrow]
    elif not _has_infinity(narrow):
        return narrow
    elif encoder.dtype == "int8":  # its scale would be infinite, and the vector stored as missing
        lost = narrow[np.isinf(narrow)]
    else:
        wide = again(encoder.model_copy(update={"dtype": "float64"}))
        lost = wide[np.isinf(narrow) & (np.isfinite(wide) | (wide.dtype != np.float64))]
    if not lost.size:
        return narrow
    fits_float32 = narrow.dtype == np.float16 and np.abs(lost).max() <= np.finfo("f4").max
    wider = "int64" if narrow.dtype.kind != "f" else "float32" if fits_float32 else "float64"
    raise InputError(
        f"{encoder.label()} gives the value {lost[0]:g}, which {encoder.dtype} cannot hold. "
        f'Give it dtype="{wider}".'
    )


def _has_infinity(values: NDArray[Any]) -> bool:
    if values.dtype == np.float16:
        # NumPy is slow on float16. As integers, infinities and NaN are the largest of each sign.
        positive, negative = (values.view(bits).max(initial=0) for bits in (np.int16, np.uint16))
        if positive < 0x7C00 and negative < 0xFC00:
            return False
    return bool(np.isinf(values).any())
