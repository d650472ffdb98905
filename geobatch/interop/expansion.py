"""Ids as one-hot rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from geobatch.encoders import Encoder, IndexEncoder
from geobatch.errors import InputError, SettingsError

MAX_DENSE_BYTES = 2**34


def one_hot(
    encoder: Encoder, ids: ArrayLike, *, sparse: bool = True, dtype: DTypeLike = np.float32
) -> Any:
    """Expand what `encoder` returned into a SciPy CSR array, or a NumPy one if not `sparse`.

    Its columns are `encoder.one_hot_names`. A missing row has no column set.
    """
    sizes = np.array(list(index_encoder(encoder).vocabularies.values()))
    ids = np.asarray(ids)
    if ids.dtype.kind not in "iu" or ids.shape[1:] != (encoder.width,):
        raise InputError(
            f"{encoder.label()} gives integers of shape (points, {encoder.width}), "
            f"but these are {ids.dtype} of shape {ids.shape}."
        )
    if (foreign := (ids < -1) | (ids >= sizes)).any():
        raise InputError(
            f"This {encoder.label()} never gives the id {ids[foreign][0]}. "
            "Use the fitted encoder that made the ids."
        )
    present, shape = ids >= 0, (len(ids), int(sizes.sum()))
    columns = (ids.astype(np.int64) + sizes.cumsum() - sizes)[present]
    if sparse:
        from scipy.sparse import csr_array

        # scikit-learn's solvers refuse 64-bit indices.
        index = np.int32 if max(shape[1], len(columns)) < 2**31 else np.int64
        starts = np.append(0, present.sum(axis=1).cumsum())
        parts = np.ones(len(columns), dtype), columns.astype(index), starts.astype(index)
        return csr_array(parts, shape=shape)
    if shape[0] * shape[1] * np.dtype(dtype).itemsize > MAX_DENSE_BYTES:
        raise InputError(
            f"{shape[0]:,} rows of {shape[1]:,} columns are over {MAX_DENSE_BYTES >> 30} GiB when "
            "dense. Keep them sparse, or expand a batch at a time."
        )
    dense = np.zeros(shape, dtype)
    dense[np.nonzero(present)[0], columns] = 1
    return dense


def index_encoder(encoder: Encoder) -> IndexEncoder:
    if not isinstance(encoder, IndexEncoder):
        raise SettingsError(f"{encoder.label()} gives values, not ids, so it has no one-hot form.")
    return encoder
