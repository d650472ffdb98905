"""The derive job: new features for the places of a store, or of anyone's raster."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo

from geobatch.coordinates import Crs
from geobatch.encoders import Encoder
from geobatch.encoders.vectors.base import VectorEncoder
from geobatch.errors import InputError, SettingsError, suggest
from geobatch.io import FileInfo, Location, PathLike, StorageOptions, locate
from geobatch.jobs.masked import MaskedJob
from geobatch.places import Places
from geobatch.places.derived import (
    SPILLED,
    Derived,
    DerivedCells,
    DerivedRows,
    Provenance,
    places_of_store,
    source_files,
)
from geobatch.readers.inputs import DIGEST, Frame, as_reference
from geobatch.store.reading import Store
from geobatch.store.recipe import Recipe
from geobatch.workspace import Workspace

_NO_VECTORS = (
    "no variable of vectors. Besides its places, a variable may have one dimension of features "
    "and one of time"
)


def _as_source(value: Any) -> str | Frame:
    if reference := as_reference(value):
        return reference
    import xarray as xr

    if isinstance(value, xr.DataArray):
        value = value.to_dataset(name="vectors" if value.name is None else value.name)
    if not isinstance(value, xr.Dataset):
        raise SettingsError(
            f"The source cannot be a {type(value).__name__}. Give one path, or an xarray Dataset. "
            "To read several stores, give geobatch.open([a, b])."
        )
    return Frame(value.copy())


def _as_setting(value: str | Frame, info: SerializationInfo) -> Any:
    return {DIGEST: value.digest} if info.mode != "python" and isinstance(value, Frame) else value


def _opened_from(dataset: Any) -> set[str]:
    """Name the stores and files that a Dataset is known to read."""
    from geobatch.query.origin import Origin

    if dataset is None:
        return set()
    origin, source = Origin.of(dataset), dataset.encoding.get("source")
    own = {array.location.url for array in origin.arrays.values()} if origin else set()
    return own | ({source} if isinstance(source, str) and "://" not in source else set())


def _refuse_added(names: set[str], origin: Provenance, storage_options: StorageOptions) -> None:
    """A build's id does not tell when a variable that xarray added to a store has changed."""
    if origin.is_store:
        store = Store.open(locate(origin.path, storage_options))
        if added := (names - store.layout.arrays.keys()) & {*store.location.children()}:
            raise SettingsError(
                f"{min(added)} was added to {origin.path} after its job had finished. To read it, "
                "give the source as a Dataset, from geobatch.open."
            )


class DeriveJob(MaskedJob):
    """Compute features from those of a store, or from anyone's raster or table of vectors."""

    kind: ClassVar[str] = "derive"
    places_type: ClassVar[type[Places]] = DerivedCells

    path: Annotated[str | Frame, PlainValidator(_as_source), PlainSerializer(_as_setting)] = Field(
        description="The source: a store, or any other file that geobatch opens. In Python, also "
        "an xarray Dataset."
    )
    decode: str | None = Field(
        None, description="How another product's integers become vectors: alphaearth or tessera."
    )
    crs: Crs | None = Field(None, description="The CRS of a source that declares none.")
    override_crs: bool = Field(False, description="Use crs even if the source declares another.")

    def __init__(self, path: Any = None, **settings: Any) -> None:
        super().__init__(**settings, **({} if path is None else {"path": path}))

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        own = source_files(locate(self.path, storage_options)) if isinstance(self.path, str) else []
        return super().input_files(storage_options) + own

    def target(self, output: PathLike | None, storage_options: StorageOptions = None) -> Location:
        target = super().target(output, storage_options)
        for source in [self.path] if isinstance(self.path, str) else _opened_from(self.path.data):
            places = (target.resolved(), locate(source, storage_options).resolved())
            outer, inner = sorted((f"{place.url.rstrip('/')}/" for place in places), key=len)
            if inner.startswith(outer):
                raise SettingsError(
                    f"The output {target} would change the source {source}. Choose another."
                )
        return target

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        job, places = super().loaded(storage_options), self._source_places(storage_options)
        if self.mask and not isinstance(places, DerivedCells):
            raise SettingsError("A mask picks cells, but the source is no raster. Leave it out.")
        own = {*places.sizes, *(variable.name for variable in places.copied)}
        if clash := {name.casefold() for name in own} & set(map(str.casefold, self.reserved_names)):
            raise SettingsError(f"The source has {min(clash)!r} already. Rename that feature.")
        columns = (
            {*places.columns, *own} - {*places.sizes} if isinstance(places, DerivedRows) else ()
        )
        unknown = {name for one in job.features.values() for name in one.inputs} - own
        if (unknown := unknown - {*places.offered, "lon", "lat"}) and places.origin:
            _refuse_added(unknown, places.origin, storage_options)
        features = job.check_source(
            {name: places.width_of(name) for name in (*places.offered, *columns)},
            vectors=[name for name, one in places.offered.items() if one.is_vector]
            or [*places.offered],
        )
        for encoder in features.values():
            if isinstance(encoder, VectorEncoder):
                encoder.check_labels({name: one.labels for name, one in places.offered.items()})
            if places.grid and not encoder.takes_vectors:
                encoder.require_fitted()
        return job.model_copy(update={"features": features})

    def recipe(self, storage_options: StorageOptions = None) -> Recipe:
        if isinstance(self.path, str) or self.path.digest:
            return super().recipe(storage_options)
        from geobatch.places.spilling import dataset_digest

        known = Frame(self.path.data, dataset_digest(self._dataset_source()))
        return self.model_copy(update={"path": known}).recipe(storage_options)

    def check_source(
        self,
        variables: Mapping[str, int],
        *,
        columns: bool = False,
        vectors: Collection[str] | None = None,
    ) -> dict[str, Encoder]:
        """Return the encoders with their inputs settled, given the width of each variable.

        With `columns`, the source may have kept columns that are not listed. `vectors` names the
        variables that an encoder without `input` may take.
        """
        choices, settled = list(variables if vectors is None else vectors), {}
        for feature, encoder in self.features.items():
            if isinstance(encoder, VectorEncoder) and encoder.takes_vectors and not encoder.input:
                if len(choices) != 1:
                    found = ", ".join(choices) or _NO_VECTORS
                    raise SettingsError(f"Give {feature} an input. The source has {found}.")
                encoder = encoder.replace(input=choices)
            is_position = set(encoder.inputs) == {"lon", "lat"} and not encoder.takes_vectors
            unknown = [name for name in encoder.inputs if name not in variables and not is_position]
            if unknown and not columns:
                raise SettingsError(
                    f"{feature} takes {unknown[0]!r}, which the source does not have. "
                    + suggest(unknown[0], variables)
                    + " To point a fitted encoder at another variable, use its replace(input=...)."
                    * bool(getattr(encoder, "widths", None))
                )
            if isinstance(encoder, VectorEncoder) and encoder.takes_vectors and not unknown:
                encoder = encoder.reading(variables)
            settled[feature] = encoder
        return settled

    def spill(self, workspace: Workspace) -> None:
        if isinstance(self.path, Frame):
            from geobatch.places.spilling import spill_dataset

            spill_dataset(self._dataset_source(), workspace.folder / SPILLED)

    def places(self, workspace: Workspace) -> Derived:
        options = workspace.storage_options
        if isinstance(self.path, str):
            places = self._source_places(options)
        else:
            from geobatch.places.spilling import spilled_places

            places = spilled_places(workspace.folder / SPILLED)
        if isinstance(places, DerivedCells):
            rings = self._rings(places.grid, options)
            places = places if rings is None else places.masked(rings, self.mask_buffer)
        return places.bound(options)

    @property
    def _opening(self) -> dict[str, Any]:
        return {"decode": self.decode, "crs": self.crs, "override_crs": self.override_crs}

    def _dataset_source(self) -> Any:
        from geobatch.places.datasets import DatasetInput

        if not isinstance(self.path, Frame) or self.path.data is None:
            raise InputError("The source was a Dataset in memory, which no store keeps.")
        if self.decode:
            raise SettingsError("decode is for files. Give it to geobatch.open, or give the path.")
        return DatasetInput.in_hand(self.path.data, self.crs, override_crs=self.override_crs)

    def _source_places(self, storage_options: StorageOptions) -> Derived:
        if not isinstance(self.path, str):
            places: Derived = self._dataset_source().places()
            return places
        origin = Provenance.of(location := locate(self.path, storage_options), **self._opening)
        if not origin.is_store:
            from geobatch.places.datasets import DatasetInput

            return DatasetInput.open(location, **self._opening).places().replace(origin=origin)
        if any(self._opening.values()):
            raise SettingsError(
                f"{location} is a geobatch store, which needs no decode and no crs."
            )
        return places_of_store(Store.open(location)).replace(origin=origin)
