"""Which columns of a file play which part."""

from collections.abc import Collection, Sequence
from typing import Literal

from geobatch.coordinates import WGS84, whole_turn
from geobatch.errors import InputError, suggest
from geobatch.readers.base import Reader
from geobatch.readers.columns import names, times
from geobatch.readers.crs import settled_crs
from geobatch.readers.options import TableOptions
from geobatch.settings import Value

_TRACK_NAMES = ("track", "track_id", "track_fid", "track_name", "trip_id", "trajectory_id")


class Roles(Value):
    located: bool
    """Whether an encoder needs longitudes and latitudes."""
    pair: tuple[str, ...] | None = None
    hemispheres: tuple[tuple[int, str, names.Tie], ...] = ()
    """As `names.hemisphere_columns` gives them."""
    geometry: str | None = None
    crs: str | None = WGS84
    """None if the coordinates cannot be placed on Earth."""
    crs_stated: bool = False
    """Whether the options or the file give the CRS. Otherwise an SRID in the cells does."""
    crs_overrides: bool = False
    """Whether the CRS holds whatever SRIDs the cells have."""
    rings: Literal["oriented", "unoriented", "short"] = "oriented"
    """What the format keeps of a ring's direction, which matters at the antimeridian."""
    inputs: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """The columns behind each of the encoders' other inputs."""
    time: str | None = None
    """Set if speed is derived."""
    counted: tuple[str, ...] = ()
    """The columns whose numbers are times in `time_unit`."""
    track: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        inputs = (column for columns in self.inputs.values() for column in columns)
        used = (*(self.pair or ()), self.geometry, *inputs, self.time, *self.track, *self.keep)
        used += tuple(name for _, name, _ in self.hemispheres)
        return [name for name in dict.fromkeys(used) if name is not None]


def assign_roles(
    reader: Reader, columns: Sequence[str], options: TableOptions, needs: Collection[str], file: str
) -> Roles:
    """Match the options, and the inputs that the encoders need, to a file's columns."""

    def find(wanted: str | Sequence[str]) -> tuple[str, ...]:
        several = [wanted] if isinstance(wanted, str) else wanted
        return tuple(names.find(name, columns, file=file) for name in several)

    def usual(choices: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for choice in choices if (name := names.match(choice, columns)))[:1]

    if unused := sorted(set(options.columns) - set(needs)):
        raise InputError(f"No encoder takes {unused[0]!r}. {suggest(unused[0], needs)}")
    inputs = {}
    time: tuple[str, ...] = ()
    track: tuple[str, ...] = ()
    for need in (need for need in needs if need not in ("lon", "lat", "geometry")):
        derivable = need == "speed" and need not in options.columns
        if derivable and (options.time or not usual([need])):
            time = find(options.time) if options.time else usual(times.USUAL_NAMES)
            track = usual(_TRACK_NAMES) if options.track is None else find(options.track)
            if not time:
                raise InputError(
                    f"{file} has no column 'speed'. Name one in `columns`, or name the `time` "
                    "(and `track`) columns to derive it from."
                )
        else:
            inputs[need] = find(options.columns.get(need, need))
    counted: Sequence[str] = ()
    if options.time_unit and inputs:
        named = find(options.time) if options.time else time
        counted = named or times.counted_columns(inputs, columns)

    located = "lon" in needs or bool(time)
    pair = find([options.lon, options.lat]) if options.lon and options.lat else None
    geometry = find(options.geometry)[0] if options.geometry else reader.geometry
    if not pair and not geometry:
        pair = _only_pair(columns, options, file, required=located)
    if not geometry and (not pair or "geometry" in needs):
        geometry = next(iter(names.geometry_names(columns)), None)
    if (located and not pair and not geometry) or ("geometry" in needs and not geometry):
        if odd := next(filter(names.has_other_unit, columns), None):
            raise InputError(
                f"{file}: by its name, {odd!r} is not in degrees east or north. Convert it or, if "
                "it is, give `lon` and `lat`."
            )
        lacking = "geometry" if pair or not located else "coordinates"
        remedy = "the `geometry` column" if lacking == "geometry" else "`lon` and `lat`"
        raise InputError(
            f"{file} has no {lacking} under a usual name. Give {remedy}, by name or by position "
            f"from 1. Its columns are: {', '.join(columns):.400}."
        )
    if pair and "geometry" not in needs:
        geometry = None
    # Shapes that only a shape encoder reads are often on a plane of their own.
    default = WGS84 if located or pair else None
    declared = {} if pair else reader.shapes.get(geometry or "", {})
    crs = settled_crs(declared.get("crs"), options.crs, options.override_crs, file)
    crs = crs or declared.get("crs", default) or None
    if located and not crs:
        raise InputError(f"{file} does not say which CRS its geometry is in. Give `crs`.")
    hemispheres = names.hemisphere_columns(pair, columns) if pair else []
    roles = Roles(
        located=located,
        pair=pair,
        hemispheres=tuple(hemispheres if hemispheres and crs and whole_turn(crs) else ()),
        geometry=geometry,
        crs=crs,
        crs_stated=bool(options.crs or declared.get("crs")),
        crs_overrides=bool(options.crs and options.override_crs),
        inputs=inputs,
        time=next(iter(time), None),
        counted=tuple(counted),
        track=track,
        keep=tuple(columns if options.keep is None else dict.fromkeys(find(options.keep))),
    )
    if pair or not geometry or (located and not options.centroids):
        return roles
    from geobatch.geometry.antimeridian import rings_of

    return roles.model_copy(update={"rings": rings_of(file)})


def _only_pair(
    columns: Sequence[str], options: TableOptions, file: str, *, required: bool
) -> tuple[str, str] | None:
    pairs = names.coordinate_pairs(columns, projected=options.crs not in (None, WGS84))
    if len(pairs) > 1 and required:
        listed = "; ".join(f"{lon} and {lat}" for lon, lat in pairs[:20])
        raise InputError(
            f"{file} has several pairs of coordinates: {listed}. Choose with `lon` and `lat`."
        )
    return pairs[0] if len(pairs) == 1 else None
