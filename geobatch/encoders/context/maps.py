"""Which map an encoder reads: finding its files, describing them, and opening them again."""

import datetime as dt
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from geobatch.coordinates import Crs, whole_turn
from geobatch.encoders.blockwise import BlockwiseEncoder
from geobatch.encoders.context.base import ContextEncoder, Distinct
from geobatch.errors import InputError, SettingsError
from geobatch.io import FileInfo, InputPath, Location, StorageOptions, locate
from geobatch.io.ahead import map_all
from geobatch.readers.crs import OVERRIDE_HELP
from geobatch.readers.rasters.atlas import Atlas
from geobatch.readers.rasters.opening import dataset_files
from geobatch.readers.rasters.periods import Step, named_period, settled
from geobatch.readers.rasters.sheets import Sheet, checksum, matching_maps
from geobatch.settings import Value

if TYPE_CHECKING:
    from geobatch.readers.rasters.files import Raster


class MapFacts(Value):
    """The map itself stays where it is."""

    checksum: str
    crs: str
    turn: float
    """A whole turn of longitude in the map's unit, or 0 if it is projected."""
    bands: tuple[int, ...]
    """Counted from 0."""
    band_names: tuple[str, ...]
    classes: tuple[int, ...] | None = None
    sheets: tuple[Sheet, ...] = ()
    """The files of a list or a pattern. The checksum and the CRS above are those of the first."""


def _as_texts(value: Any) -> Any:
    listed = [value] if isinstance(value, str | int | dt.date) else value
    return [str(one) for one in listed] if isinstance(listed, list | tuple | range) else value


def _check_periods(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        named_period(text)
    return texts


Periods = Annotated[tuple[str, ...], BeforeValidator(_as_texts), AfterValidator(_check_periods)]


class MapEncoder(ContextEncoder[MapFacts], BlockwiseEncoder):
    path: InputPath | Annotated[tuple[InputPath, ...], Field(min_length=1)] = Field(
        description="A GeoTIFF, VRT, NetCDF file or Zarr store, or a list or pattern of them."
    )
    variable: str | None = Field(None, description="Which map, if the file has several.")
    bands: Distinct[Annotated[int, Field(ge=1)]] | None = Field(
        None, min_length=1, description="The bands to read, counted from 1. Default: all."
    )
    decode: Literal["alphaearth", "tessera"] | None = Field(
        None, description="The product whose int8 levels it holds, if the file does not say."
    )
    by_time: bool = Field(
        False, description="Read the step of the map's time axis that each row's time falls in."
    )
    periods: Periods | None = Field(
        None,
        description="For maps with no time axis: the year, month or day that each item of path "
        "shows. Each row then reads the one that its time falls in.",
    )
    crs: Crs | None = Field(None, description="The map's CRS, if the file lacks one.")
    override_crs: bool = Field(False, description=OVERRIDE_HELP)

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.periods is not None and len(self.periods) != len(self._paths):
            raise ValueError(
                f"path has {len(self._paths)} items, and periods has {len(self.periods)}. "
                "Give one period for each."
            )
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("lon", "lat", "time") if self.by_time or self.periods else ("lon", "lat")

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        places = [place for place, _ in self._locations(storage_options)]
        found = map_all(dataset_files, places, places[0].requests_at_once)
        return [file for files in found for file in files]

    @property
    def _paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def _shown(self) -> str:
        return self._paths[0] + " and the others" * (len(self._paths) > 1)

    def _locations(self, storage_options: StorageOptions) -> list[tuple[Location, str | None]]:
        """List the sheets, each with the period that was given for it."""
        places = (locate(path, storage_options) for path in self._paths)
        given = zip(places, self.periods or [None] * len(self._paths), strict=True)
        found = ((one, period) for at, period in given for one in matching_maps(at) or [at])
        return list({(one.url, period): (one, period) for one, period in found}.values())

    def _survey(self, storage_options: StorageOptions) -> MapFacts:
        """Look at every file."""
        places = self._locations(storage_options)
        is_lone = [place.url for place, _ in places] == [self.path]

        def describe(item: tuple[Location, str | None]) -> tuple[Sheet, list[Step], list[str]]:
            place, period = item
            files = dataset_files(place)
            raster = self._open(place, self.crs, self.override_crs)
            digest = checksum(place, files, raster.metadata, of_content=is_lone)
            return Sheet.of(raster, digest), _steps(raster, period), raster.band_names

        sheets, steps, names = zip(
            *map_all(describe, places, places[0][0].requests_at_once), strict=True
        )
        for sheet, own in zip(sheets, names, strict=True):
            if own != names[0]:
                raise InputError(
                    f"The files of a map must have the same bands, but {sheets[0].url} has "
                    f"{', '.join(names[0]):.80} and {sheet.url} has {', '.join(own):.80}."
                )
        sheets = tuple(
            sheet.model_copy(update={"periods": periods})
            for sheet, periods in zip(sheets, settled(steps, self._shown), strict=True)
        )
        _check_distinct(sheets)
        count = len(names[0])
        bands = tuple(band - 1 for band in self.bands) if self.bands else tuple(range(count))
        if max(bands) >= count:
            raise SettingsError(f"{sheets[0].url} has bands 1 to {count}, not {max(bands) + 1}.")
        return MapFacts(
            checksum=sheets[0].checksum,
            crs=sheets[0].crs,
            turn=whole_turn(sheets[0].crs),
            bands=bands,
            band_names=tuple(names[0][band] for band in bands),
            sheets=() if is_lone else sheets,
        )

    def _open(self, place: Location, crs: str | None, override_crs: bool) -> "Raster":
        from geobatch.readers.rasters.files import Raster

        return Raster(
            place,
            variable=self.variable,
            decode=self.decode,
            crs=crs,
            override_crs=override_crs,
            by_time=self.by_time and not self.periods,
        )

    def _atlas_of(self, facts: MapFacts, storage_options: StorageOptions, size: int) -> Atlas:
        def reopen(sheet: Sheet) -> "Raster":
            raster = self._open(locate(sheet.url, storage_options), sheet.crs, True)
            return _unchanged(raster, sheet, of_content=False)

        if facts.sheets:
            return Atlas(facts.sheets, reopen, facts.bands, size)
        raster = self._open(locate(self._paths[0], storage_options), facts.crs, True)
        [periods] = settled([_steps(raster, self.periods[0] if self.periods else None)], self.path)
        sheet = Sheet.of(raster, facts.checksum).model_copy(update={"periods": periods})
        return Atlas(
            [sheet], lambda _: _unchanged(raster, sheet, of_content=True), facts.bands, size
        )


def _steps(raster: "Raster", period: str | None) -> list[Step]:
    return [named_period(period)] if period else raster.steps


def _unchanged(raster: "Raster", sheet: Sheet, *, of_content: bool) -> "Raster":
    files = dataset_files(raster.location)
    if checksum(raster.location, files, raster.metadata, of_content=of_content) != sheet.checksum:
        raise InputError(
            f"{sheet.url} has changed since this encoder read it, and would give other "
            "values. Restore the file, or make a new encoder. If it is only a copy, as on another "
            "machine, pass the model to geobatch.interop.relocate."
        )
    return raster


def _check_distinct(sheets: tuple[Sheet, ...]) -> None:
    """A pattern that takes in several years would otherwise give the first, and say nothing."""
    seen: dict[Any, Sheet] = {}
    for sheet in sheets:
        for period in sheet.periods or [None]:
            if (other := seen.setdefault((sheet.grid, period), sheet)) is not sheet:
                raise InputError(
                    f"{other.url} and {sheet.url} have the very same cells"
                    + (
                        " at the same time. Leave one out."
                        if period
                        else ". If they show different times, set by_time or give periods."
                    )
                )
