"""What a fitted transformer needs in order to be pickled, and to work on another machine."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from geobatch.encoders import Encoder
from geobatch.encoders.context.maps import MapEncoder
from geobatch.encoders.context.moving import moved, sample_digests
from geobatch.encoders.credentials import ReadingEncoder
from geobatch.errors import SettingsError
from geobatch.io import PathLike, StorageOptions, absolute

_REVISIONS = "_geobatch_revisions"


class Step(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Holds its encoders in its attributes, alone or in dicts and lists."""

    def __getstate__(self) -> dict[str, Any]:
        revisions = {one.label(): (type(one), one.revision) for one in self._encoders()}
        state: dict[str, Any] = super().__getstate__()
        return _changed(state, _without_credentials) | {_REVISIONS: revisions}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, (kind, revision) in state.pop(_REVISIONS, {}).items():
            if revision != kind.revision:
                raise SettingsError(
                    f"This model was made with revision {revision} of {name}, whose values differ "
                    f"from those of the installed revision {kind.revision}. Use the geobatch that "
                    "made it, or fit it again."
                )
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _require_fitted(self) -> None:
        # scikit-learn's own check takes as long as encoding a row.
        if "reader_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _encoders(self) -> list[Encoder]:
        found: list[Encoder] = []
        _changed(vars(self), found.append)
        return found

    def _note_maps(self, *encoders: Encoder) -> None:
        maps = (one for one in encoders if isinstance(one, MapEncoder))
        self._digests = {url: one for own in map(sample_digests, maps) for url, one in own.items()}


def relocate(
    model: Any,
    paths: Mapping[PathLike, PathLike] | None = None,
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Tell a model where its rasters are now, and check that they are the same ones.

    The model is changed in place, or not at all if there is an error.

    Parameters
    ----------
    model
        One of geobatch's transformers, or a scikit-learn pipeline or search that holds some.
    paths
        The new place for each old one: a file, a folder or a URL. A raster that is not listed is
        looked for where it was, and may be a copy.
    storage_options
        Credentials and settings for URLs, which a pickle never holds.
    """
    moves = {_spelt(old): _spelt(new) for old, new in (paths or {}).items()}
    steps = list({id(step): step for step in _steps_in(model, set())}.values())
    if not steps:
        raise SettingsError(f"This {type(model).__name__} holds no transformer of geobatch.")
    maps = (one for step in steps for one in step._encoders() if isinstance(one, MapEncoder))
    known = sorted({path for one in maps for path in one._paths})
    if unused := [old for old in moves if not any(_lies_in(path, old) for path in known)]:
        raise SettingsError(
            f"The model reads no raster at {unused[0]}. It reads {', '.join(known) or 'none'}."
        )
    for step, state in [(step, _relocated(step, moves, storage_options)) for step in steps]:
        step.__dict__.update(state)


def _relocated(step: Step, moves: Mapping[str, str], options: StorageOptions) -> dict[str, Any]:
    digests: dict[str, str] = {}

    def new_path(path: str) -> str:
        old = max((old for old in moves if _lies_in(path, old)), key=len, default=None)
        return path if old is None else moves[old] + path.removeprefix(old)

    def follow(encoder: Encoder) -> Encoder:
        if not isinstance(encoder, MapEncoder):
            return encoder
        path = encoder.path
        path = new_path(path) if isinstance(path, str) else tuple(map(new_path, path))
        encoder, own = moved(encoder, path, getattr(step, "_digests", {}), options)
        digests.update(own)
        return encoder

    return _changed(vars(step), follow) | {"_digests": digests}


def _spelt(path: PathLike) -> str:
    return absolute(path).rstrip("/")


def _lies_in(path: str, place: str) -> bool:
    return f"{path}/".startswith(f"{place}/")


def _steps_in(value: Any, seen: set[int]) -> Iterator[Step]:
    if isinstance(value, Step):
        yield value
    elif isinstance(value, BaseEstimator | dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        held = vars(value) if isinstance(value, BaseEstimator) else value
        for one in held.values() if isinstance(held, dict) else held:
            yield from _steps_in(one, seen)


def _changed[Held](value: Held, change: Callable[[Encoder], Any]) -> Held:
    """Copy dicts and lists, with each encoder in them changed."""
    held: Any = value
    if isinstance(held, Encoder):
        held = change(held)
    elif type(held) is dict:
        held = {key: _changed(one, change) for key, one in held.items()}
    elif type(held) in (list, tuple):
        held = type(held)(_changed(one, change) for one in held)
    return held  # type: ignore[no-any-return]


def _without_credentials(encoder: Encoder) -> Encoder:
    return encoder.unbound() if isinstance(encoder, ReadingEncoder) else encoder
