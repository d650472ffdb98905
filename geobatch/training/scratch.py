"""An array in a temporary file, which a loader's workers share."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import NDArray

from geobatch.errors import ResourceError


class ScratchArray:
    """The file lasts as long as the object that made it."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], what: str) -> None:
        needed, folder = math.prod(shape) * dtype.itemsize, tempfile.gettempdir()
        if needed > (free := shutil.disk_usage(folder).free):
            raise ResourceError(
                f"To be shuffled, {what} needs {format_bytes(needed)} of scratch space, and "
                f"{folder} has {format_bytes(free)} free. Clip it, set TMPDIR, or derive a store "
                "from it, which is read in place."
            )
        handle, self.path = tempfile.mkstemp(".npy", "geobatch-batches-")
        os.close(handle)
        weakref.finalize(self, _remove, self.path, os.getpid())
        np.lib.format.open_memmap(self.path, "w+", dtype, tuple(shape))

    def write(self, box: tuple[slice, ...], values: NDArray[Any]) -> None:
        """The file is mapped for this write alone, so that its pages do not pile up as ours."""
        np.load(self.path, "r+")[box] = values

    @cached_property
    def values(self) -> NDArray[Any]:
        return np.asarray(np.load(self.path, "r"))

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked from it
        Path(path).unlink(missing_ok=True)
