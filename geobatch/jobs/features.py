"""Jobs that map named encoders over their input, and the variables that hold the results."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from geobatch.encoders import AnyEncoder, Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import SettingsError
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.base import Job
from geobatch.store.layout import Variable
from geobatch.store.plan import feature_dim
from geobatch.store.quantise import (
    NO_DATA,
    level_attributes,
    quantise,
    scale_attributes,
    scale_name,
)

# Names that stores and samples use for their own variables and dimensions.
_TAKEN = {"lon", "lat", "x", "y", "spatial_ref", "row", "valid", "point", "status", "geometry"}


def name_features(features: Iterable[tuple[str | None, Any]]) -> dict[str, Encoder]:
    """Name each encoder that has no name after its kind: wrap, then wrap_2."""
    named: dict[str, Encoder] = {}
    unnamed: Counter[str] = Counter()
    for name, recipe in features:
        encoder = from_recipe(recipe)
        if name is None:
            unnamed[kind := encoder.label()] += 1
            name = kind if unnamed[kind] == 1 else f"{kind}_{unnamed[kind]}"
        if name in named:
            raise SettingsError(f"Two features are called {name!r}. Rename one.")
        named[name] = encoder
    return named


def _by_name(features: Any) -> Any:
    if isinstance(features, Mapping):
        return features
    listed = features if isinstance(features, list | tuple) else [features]
    return name_features((None, encoder) for encoder in listed)


class FeatureJob(Job):
    features: Annotated[dict[str, AnyEncoder], BeforeValidator(_by_name)] = Field(
        min_length=1, description="The encoders, each under the name of its variable."
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        taken = set(_TAKEN)
        for feature in self.features:
            if not re.fullmatch(r"[^\W_][\w-]{0,99}", feature):
                raise ValueError(
                    f"{feature!r} cannot name a feature. "
                    "Start with a letter or digit, and go on with those, _ or -."
                )
            # Each variable is a folder, and many file systems ignore case.
            names = {name.casefold() for name in self._names_of(feature)}
            if clash := names & taken:
                raise ValueError(f"The name {min(clash)!r} is taken. Rename feature {feature!r}.")
            taken |= names
        return self

    @property
    def reserved_names(self) -> set[str]:
        """The variables and dimensions that the features take up."""
        return {name for feature in self.features for name in self._names_of(feature)}

    @property
    def feature_sizes(self) -> dict[str, int]:
        return {feature_dim(name): encoder.width for name, encoder in self.features.items()}

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        encoders = self.features.values()
        return [file for encoder in encoders for file in encoder.input_files(storage_options)]

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        features = {name: value.loaded(storage_options) for name, value in self.features.items()}
        return self.model_copy(update={"features": features})

    def feature_variables(
        self, dims: Sequence[str], *, axis: int, attributes: Mapping[str, Any] | None = None
    ) -> list[Variable]:
        """Declare each feature over `dims`, with its own dimension first (0) or last (-1)."""
        variables = []
        for name, encoder in self.features.items():
            common: dict[str, Any] = {"origin": "encoder", "feature": name}
            own = {**(attributes or {}), "geobatch:encoder": encoder.label()}
            if encoder.discrete:
                own["geobatch:discrete"] = True
            dtype, fill = encoder.output_dtype.name, None
            if _is_quantised(encoder):
                dtype, fill = "int8", NO_DATA
                own = level_attributes(name, own)
                scales = Variable(
                    name=scale_name(name),
                    dims=tuple(dims),
                    dtype="float32",
                    attributes=scale_attributes(name, attributes or {}),
                    **common,
                )
                variables.append(scales)
            elif encoder.output_dtype.kind == "i":
                fill = int(encoder.missing_value)
            order = (feature_dim(name), *dims) if axis == 0 else (*dims, feature_dim(name))
            variables.append(
                Variable(
                    name=name, dims=order, dtype=dtype, attributes=own, fill_value=fill, **common
                )
            )
        return variables

    def name_variables(self) -> list[Variable]:
        """Declare the coordinates that hold each feature's column names."""
        return [
            Variable(name=dim, dims=(dim,), dtype="string", origin="constant", value_bytes=16)
            for dim in map(feature_dim, self.features)
        ]

    def _names_of(self, feature: str) -> list[str]:
        scales = [scale_name(feature)] if _is_quantised(self.features[feature]) else []
        return [feature, feature_dim(feature), *scales]


def as_stored(
    feature: str, encoder: Encoder, values: NDArray[Any], *, axis: int
) -> dict[str, NDArray[Any]]:
    """Turn an encoder's output into the arrays that `feature_variables` declared."""
    if not _is_quantised(encoder):
        return {feature: values}
    return dict(zip((feature, scale_name(feature)), quantise(values, axis=axis), strict=True))


def _is_quantised(encoder: Encoder) -> bool:
    return encoder.dtype == "int8" and encoder.output_dtype.kind == "f"
