"""The rule file, which says what class an object has from its tags and its kind of shape."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from geobatch.errors import SettingsError
from geobatch.io import Location, StorageOptions, locate
from geobatch.settings import Settings

FORMATS = {".pbf": "pbf", ".osm": "osm", ".osm.gz": "osm.gz", ".osm.bz2": "osm.bz2"}
OSM_SUFFIXES = tuple(FORMATS)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Values = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
Shape = Literal["point", "line", "polygon"]


class Rule(Settings):
    tags: dict[str, Values] = Field(
        min_length=1, description='Keys that must all have one of the given values, or any ("*").'
    )
    unless: dict[str, Values] = Field({}, description="Tags, any of which rules the object out.")
    shapes: Annotated[tuple[Shape, ...], BeforeValidator(_listed)] = Field(
        min_length=1, description='Which of "point", "line" and "polygon" the object may be.'
    )

    @classmethod
    def label(cls) -> str:
        return "a rule"


class EntityClass(Settings):
    rules: tuple[Rule, ...] = Field((), description="A list of rules, any of which may match.")
    role: Literal["water", "land"] | None = Field(
        None, description="Land is each tile's area without the sea and the water polygons."
    )

    @classmethod
    def label(cls) -> str:
        return "a class"

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        if bool(self.rules) == (self.role == "land"):
            raise SettingsError('a class needs either rules or role = "land".')
        return self


Classes = dict[str, EntityClass]


def read_classes(file: Location | None) -> Classes:
    """Read a rule file, or the default one."""
    try:
        data = file.read() if file else files(__package__).joinpath("classes.toml").read_bytes()
        return parse_classes(tomllib.loads(data.decode("utf-8-sig")))
    except FileNotFoundError, IsADirectoryError:
        raise SettingsError(f"There is no rule file at {file}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"The rule file {file} is not TOML in UTF-8: {error}.") from None
    except SettingsError as error:
        raise SettingsError(f"The rule file {file} is wrong. {error}") from None


def classes_of(setting: str | Classes | None, storage_options: StorageOptions) -> Classes:
    """Return the classes that a setting holds or names, or else the default ones."""
    if isinstance(setting, dict):
        return setting
    return read_classes(locate(setting, storage_options) if setting else None)


def parse_classes(tables: Mapping[str, Any]) -> Classes:
    classes = {}
    for name, table in tables.items():
        if not isinstance(table, Mapping | EntityClass):
            raise SettingsError(f"{name!r} must be a table: [{name}], then rules = [...].")
        try:
            classes[name] = EntityClass(**dict(table))
        except SettingsError as error:
            raise SettingsError(f"In [{name}], {error}") from None
    if not any(value.rules for value in classes.values()):
        raise SettingsError("No class has rules. Give each class a table with rules = [...].")
    if sum(value.role == "land" for value in classes.values()) > 1:
        raise SettingsError('Only one class can have role = "land".')
    return classes
