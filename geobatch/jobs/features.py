"""Jobs that map named encoders over their input."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from geobatch.encoders import AnyEncoder, Encoder
from geobatch.encoders.recipes import by_name
from geobatch.io import FileInfo, StorageOptions
from geobatch.jobs.base import Job
from geobatch.quantise import is_quantised, scale_name

# Names that stores and samples use for their own variables and dimensions.
_TAKEN = {"lon", "lat", "x", "y", "spatial_ref", "row", "valid", "point", "status", "geometry"}


class FeatureJob(Job):
    features: Annotated[dict[str, AnyEncoder], BeforeValidator(by_name)] = Field(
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
