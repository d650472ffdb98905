"""Principal components."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders.base import NARROW_HELP, NarrowDtype
from geobatch.encoders.learned.cpu import VectorPass
from geobatch.encoders.learned.layers import Dense
from geobatch.encoders.state import Array
from geobatch.encoders.vectors.base import VectorEncoder
from geobatch.encoders.vectors.fitting import (
    MAX_SAMPLE,
    SAMPLE,
    SEED_HELP,
    VectorBlock,
    VectorData,
    no_vectors,
)
from geobatch.encoders.vectors.threads import loaded_libraries, one_thread
from geobatch.errors import SettingsError

_ROWS_AT_ONCE = 4096
_NO_VARIANCE = 1e-12  # of the first component's


class PrincipalComponents(VectorEncoder):
    """The vectors along the axes on which they vary most, less their mean."""

    name = "pca"
    settled_by_fitting: ClassVar = {"axes": ("components", "sample", "seed")}

    components: int = Field(default=16, ge=1, description="How many to keep.")
    whiten: bool = Field(default=False, description="Scale each component to a variance of 1.")
    sample: Annotated[int, Field(ge=2, le=MAX_SAMPLE)] | Literal["all"] = Field(
        default=SAMPLE, description="How many places to fit to, or all for one pass over every one."
    )
    seed: int = Field(default=0, ge=0, lt=2**64, description=SEED_HELP)
    dtype: NarrowDtype = Field(default="float32", description=NARROW_HELP)
    mean: Array | None = Field(default=None, repr=False, description="Fitting sets it.")
    axes: Array | None = Field(
        default=None, repr=False, description="Shaped (components, values). Fitting sets it."
    )
    variances: Array | None = Field(
        default=None, repr=False, description="Along every axis, kept or not. Fitting sets it."
    )

    @property
    def feature_names(self) -> list[str]:
        return [f"pc{number}" for number in range(1, self.components + 1)]

    @property
    def needs_fit(self) -> bool:
        return self.axes is None

    @property
    def explained_variance_ratio(self) -> Floats:
        """The share of the input's variance that each component holds."""
        self.require_fitted()
        assert self.variances is not None
        return np.asarray(self.variances[: self.components] / (self.variances.sum() or 1))

    def reading(self, widths: Mapping[str, int]) -> Self:
        encoder = super().reading(widths)
        if (width := sum(encoder.widths or ())) < self.components:
            raise SettingsError(
                f"pca cannot give {self.components:,} components, because "
                f"{' with '.join(self.inputs)} has only {width:,} values for each place."
            )
        return encoder

    def fitted_to(self, data: VectorData) -> Self:
        if not self.needs_fit:
            return self
        if self.sample == "all":
            moments = _total(data.scan("every place", _moments_of_blocks))
        else:
            moments = _moments(*data.sample(self.sample, self.seed))
        if not len(moments):
            raise no_vectors()
        variances, axes = np.linalg.eigh(moments[2:] / moments[0, 0])
        axes = axes.T[::-1][: self.components]
        # As in scikit-learn, an axis points where its largest value is positive.
        axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(1)[:, None], 1))
        return self.replace(mean=moments[1], axes=axes, variances=variances[::-1].clip(0))

    @cached_property
    def _pass(self) -> VectorPass:
        assert self.axes is not None
        assert self.variances is not None
        axes, variances = self.axes, self.variances[: self.components, None]
        if self.whiten:  # an axis without variance holds only rounding errors
            axes = axes / np.sqrt(
                np.where(variances > _NO_VARIANCE * variances[0], variances, np.inf)
            )
        return VectorPass([Dense(weight=axes, bias=-(axes @ self.mean))], axes.shape[1])

    def _fill(self, out: NDArray[Any], /, **inputs: NDArray[Any]) -> None:
        self._pass.fill(out, self._joined(inputs))


def _moments(vectors: NDArray[Any], weights: Floats) -> Floats:
    """Return a row that holds the total weight, a row for the mean, and the scatter about it."""

    def of(rows: slice) -> Floats:
        some, shares = vectors[rows].astype(np.float64), weights[rows]
        some -= (mean := shares @ some / shares.sum())
        some *= np.sqrt(shares)[:, None]
        return np.vstack([np.full_like(mean, shares.sum()), mean, some.T @ some])

    starts = range(0, len(vectors), _ROWS_AT_ONCE)
    with one_thread(loaded_libraries()):
        return _total(of(slice(start, start + _ROWS_AT_ONCE)) for start in starts)


def _total(parts: Iterable[Floats]) -> Floats:
    """Merge moments one by one, as each is as large as the result. Empty ones stand for nothing."""
    parts = filter(len, parts)
    return reduce(_merged, parts, next(parts, np.empty(0)))


def _merged(one: Floats, other: Floats) -> Floats:
    """Chan's formula, which loses no digits to a large mean."""
    total, shift = one[0] + other[0], other[1] - one[1]
    between = np.outer(shift, shift) * (one[0, 0] * other[0, 0] / total[0])
    return np.vstack([total, one[1] + shift * other[0] / total, one[2:] + other[2:] + between])


def _moments_of_blocks(blocks: Iterable[VectorBlock]) -> Floats:
    def of(block: VectorBlock) -> Floats:
        chosen, vectors = block.present(np.arange(len(block.items)))
        return _moments(vectors, block.weights[chosen])

    return _total(map(of, blocks))
