"""Jobs that map named encoders over their input."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from geobatch.encoders import AnyEncoder, Encoder
from geobatch.encoders.recipes import from_recipe
from geobatch.errors import SettingsError
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.base import Job
from geobatch.places.features import is_quantised
from geobatch.quantise import (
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

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        encoders = self.features.values()
        return [file for encoder in encoders for file in encoder.input_files(storage_options)]

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        features = {name: value.loaded(storage_options) for name, value in self.features.items()}
        return self.model_copy(update={"features": features})

    def encoders(self) -> dict[str, Encoder]:
        return self.features

    def _names_of(self, feature: str) -> list[str]:
        scales = [scale_name(feature)] if is_quantised(self.features[feature]) else []
        return [feature, f"{feature}_feature", *scales]
