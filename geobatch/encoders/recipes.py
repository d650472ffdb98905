"""Encoders by name, and as the JSON that pipelines and stores hold."""

from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo

from geobatch.encoders.base import Encoder, registry
from geobatch.errors import SettingsError, suggest

_ENTRY_POINTS = "geobatch.encoders"


def encoder_names() -> list[str]:
    """Return the names of the built-in, user-defined and installed encoders."""
    return sorted({*registry, *entry_points(group=_ENTRY_POINTS).names})


def encoder_class(name: str) -> type[Encoder]:
    if name in registry:
        return registry[name]
    for entry in entry_points(group=_ENTRY_POINTS, name=name):
        found: type[Encoder] = entry.load()
        return found
    raise SettingsError(f"There is no encoder {name!r}. {suggest(name, encoder_names())}")


def encoder(name: str, /, **parameters: Any) -> Encoder:
    """Make an encoder by name, as in `encoder("spherical_harmonics", degrees=10)`."""
    return encoder_class(name)(**parameters)


def from_recipe(value: Any) -> Encoder:
    if isinstance(value, Encoder):
        return value
    if isinstance(value, str):
        return encoder(value)
    if not isinstance(value, Mapping) or not isinstance(value.get("encoder"), str):
        raise SettingsError(
            f'{value!r:.80} does not name an encoder. Write, for example, encoder = "wrap".'
        )
    parameters = dict(value)
    kind = encoder_class(parameters.pop("encoder"))
    if (revision := parameters.pop("revision", kind.revision)) != kind.revision:
        raise SettingsError(
            f"This recipe is for revision {revision} of {kind.name}, whose values differ from "
            f"those of the installed revision {kind.revision}. Use the geobatch that wrote it."
        )
    return kind(**parameters)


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


def by_name(features: Any) -> Mapping[str, Any]:
    """Name one encoder or a list of them. A mapping stays as it is."""
    if isinstance(features, Mapping):
        return features
    listed = features if isinstance(features, list | tuple) else [features]
    return name_features((None, encoder) for encoder in listed)


def named_encoders(features: Any) -> dict[str, Encoder]:
    """Return the encoders of what a job takes as its `features`."""
    if not (named := name_features(by_name(features).items())):
        raise SettingsError('There are no features. Give at least one, as in {"w": "wrap"}.')
    return named


def to_recipe(value: Encoder, state: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return an encoder as JSON. The arrays that it names are put into `state`."""
    if "name" not in vars(type(value)):
        raise SettingsError(f"{type(value).__name__} needs a `name` of its own to be stored.")
    parameters = value.model_dump(mode="json", context=state)
    return {"encoder": value.name, "revision": value.revision, **parameters}


def _serialise(value: Encoder, info: SerializationInfo) -> Any:
    return value if info.mode == "python" else to_recipe(value, info.context)


# A field that takes an encoder, its name, or a table of `encoder = name` and parameters.
AnyEncoder = Annotated[Encoder, PlainValidator(from_recipe), PlainSerializer(_serialise)]
