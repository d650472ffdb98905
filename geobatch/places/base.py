"""The protocol that every kind of places keeps."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from geobatch.coordinates import Floats
from geobatch.encoders import Encoder
from geobatch.errors import SettingsError
from geobatch.io import Location, StorageOptions
from geobatch.settings import Settings
from geobatch.store.documents import with_state
from geobatch.store.layout import Grain, Region, Variable
from geobatch.store.shards import Values

if TYPE_CHECKING:
    from geobatch.geometry.grid import Grid
    from geobatch.store.reading import Store

Read = Callable[[Sequence[str], Region], Mapping[str, Values]]
"""Gives the places' own arrays over a region: afresh from `Places.read`, or from a store."""


class Places(Settings):
    """The items that a job encodes: how many there are, where, and the inputs of any block.

    A subclass sets `kind`, and implements `sizes` and `read`. Its fields go into the store's
    manifest. The defaults suit a list of points, stored as `lon` and `lat`.
    """

    kinds: ClassVar[dict[str, type["Places"]]] = {}
    kind: ClassVar[str]
    """What the manifest calls it. Setting it registers the class."""
    noun: ClassVar[str] = "places"
    lonlat: ClassVar[tuple[str, str]] = ("lon", "lat")
    """The variables that place each item."""
    members: ClassVar[tuple[str, str] | None] = None
    """If an item is a run of feature rows, the variables that hold its first row and its count."""

    staged: dict[str, Any] = Field(default={}, exclude=True, repr=False)
    """Where `read` finds the input in the scratch folder. It is kept only while the job runs."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "kind" in vars(cls):
            Places.kinds[cls.kind] = cls

    @staticmethod
    def named(kind: str) -> type["Places"]:
        if kind not in Places.kinds:
            raise SettingsError(f"There are no places of the kind {kind!r}. Import their class.")
        return Places.kinds[kind]

    @staticmethod
    def of(store: "Store") -> "Places":
        fields = with_state(store.manifest["places"], store.run.folder)
        return Places.named(fields.pop("kind"))(**fields)

    # What a store holds.

    @property
    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The length of each of its dimensions."""

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions along which features lie."""
        return tuple(self.sizes)

    def feature_dim(self, feature: str) -> str:
        return f"{feature}_feature"

    def dims_of(self, encoder: Encoder) -> tuple[str, ...]:
        """The dimensions along which one encoder's features lie: `dims`, perhaps after others."""
        return self.dims

    def feature_attributes(self) -> dict[str, Any]:
        return {"coordinates": " ".join(self.lonlat)}

    def root_attributes(
        self, features: Sequence[Variable], sizes: Mapping[str, int]
    ) -> dict[str, Any]:
        return {}

    def variables(self) -> list[Variable]:
        """Declare its own arrays, such as coordinates and kept columns."""
        return [Variable(name=name, dims=self.dims, dtype="float64") for name in self.lonlat]

    def summary(self, features: Mapping[str, Encoder]) -> dict[str, Any]:
        """Return what a user should know about the places, as phrases with their values."""
        return {self.noun: int(np.prod(self.shape))}

    # How a block is computed.

    @abstractmethod
    def read(self, scratch: Location, names: Sequence[str], region: Region) -> Mapping[str, Values]:
        """Return some of its own arrays over a region, which is empty for a whole array."""

    def needs(self, inputs: Sequence[str]) -> Sequence[str]:
        """Name its own arrays that hold these encoder inputs."""
        return inputs

    def inputs(self, names: Sequence[str], arrays: Mapping[str, Values]) -> dict[str, Any]:
        """Turn the arrays that `needs` names into the keywords of `Encoder.encode`."""
        return {name: arrays[name] for name in names}

    def width_of(self, name: str) -> int:
        """How many values each item has for an encoder input."""
        return len(self.needs([name]))

    def weights(self, region: Region) -> Floats:
        """How much each item counts in a fit: about 1 on average, and 0 outside the mask."""
        return self.in_mask(region).astype(float)

    def encode(
        self, encoder: Encoder, region: Region, arrays: Mapping[str, Values]
    ) -> NDArray[Any] | None:
        """Return a block's features, or None if all are missing. A grid has them first."""
        first_row = region[self.dims[0]].start
        return encoder.encode_rows(first_row, **self.inputs(encoder.inputs, arrays))

    def in_mask(self, region: Region) -> NDArray[np.bool_]:
        """Flag the items that are to be encoded."""
        return np.ones([region[dim].stop - region[dim].start for dim in self.item_dims], bool)

    # Inputs that the store does not keep, because another does.

    def borrow(
        self, names: Iterable[str], region: Region, chosen: NDArray[np.intp] | None = None
    ) -> dict[str, Values]:
        """Return those of the inputs that lie elsewhere, for all items or only the `chosen`."""
        return {}

    def grain(self, encoders: Iterable[Encoder]) -> Grain | None:
        """How what these encoders borrow is cut."""
        return None

    def bound(self, storage_options: StorageOptions) -> Self:
        """Return places that borrow with these options."""
        return self

    def require_unchanged(self) -> None:
        """Raise `InputError` if what it borrows is gone, or is no longer what it was."""

    # What batches and queries ask, given a way to `read` the store.

    @property
    def item_dims(self) -> tuple[str, ...]:
        """The dimensions of the items that have a place."""
        return self.dims

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.item_dims)

    @property
    def grid(self) -> "Grid | None":
        """The grid, if the places are the cells of one."""
        return None

    @property
    def size_km(self) -> float:
        """An item's side, if it has `outlines`."""
        return 0

    def centres(self, read: Read, region: Region) -> tuple[Floats, Floats]:
        """Return the items' longitudes and latitudes, which broadcast to the region's shape."""
        arrays = read(self.lonlat, region)
        return arrays[self.lonlat[0]], arrays[self.lonlat[1]]

    def outlines(self, read: Read, region: Region) -> tuple[Floats, Floats] | None:
        """If items have an area, return points around each, along one more axis."""
        return None

    def valid(self, read: Read, region: Region) -> NDArray[np.bool_]:
        """Flag the items that have features."""
        lon, lat = self.centres(read, region)
        return ~np.isnan(lon + lat)
