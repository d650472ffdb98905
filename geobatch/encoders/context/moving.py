"""Following a map to another place, where its files have other names and times."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xxhash

from geobatch.encoders.context.maps import MapEncoder, MapFacts
from geobatch.errors import GeobatchError, InputError
from geobatch.io import Location, StorageOptions, locate
from geobatch.io.ahead import map_all
from geobatch.readers.rasters.opening import dataset_files
from geobatch.readers.rasters.sheets import is_small

_SHEETS, _FILES, _PIECES, _PIECE_BYTES = 16, 8, 8, 2**15


def sample_digests(encoder: MapEncoder) -> dict[str, str]:
    """Hash pieces of the files whose checksum a copy would not keep, by the URL of their sheet.

    Any other map has its checksum. A sheet that is gone or has changed is left out. Encoding says
    so, if it comes to that.
    """
    facts, options, digests = encoder._content, encoder._storage_options, dict[str, str]()
    urls = _urls(encoder, facts)

    def note(number: int) -> None:
        with suppress(GeobatchError, OSError):
            digests[urls[number]] = _sample_digest(atlas.raster(number).location)

    with suppress(GeobatchError, OSError):
        if facts.sheets or not _is_hashed_whole(locate(urls[0], options)):
            atlas = encoder._atlas_of(facts, options, 1)
            map_all(note, _spread(range(len(urls)), _SHEETS), _SHEETS)
        else:
            digests[urls[0]] = facts.checksum
    return digests


def moved(
    encoder: MapEncoder, path: Any, digests: Mapping[str, str], storage_options: StorageOptions
) -> tuple[MapEncoder, dict[str, str]]:
    """Return the encoder for the same map at `path`, and its `sample_digests` there."""
    fresh = encoder.replace(path=path).bound(storage_options)
    if (before := encoder.content) is None:
        return fresh, {}
    options = fresh._storage_options
    now = fresh._survey(options).model_copy(update={"classes": before.classes})
    olds, news = _urls(encoder, before), _urls(fresh, now)
    if len(olds) != len(news):
        raise InputError(f"{encoder._shown} had {len(olds)} files, but {path} has {len(news)}.")
    for number, (old, new) in enumerate(zip(olds, news, strict=True)):
        place = locate(new, options)
        if digests.get(old) == before.checksum:
            is_same = now.checksum == before.checksum
        elif old in digests:
            is_same = digests[old] == _sample_digest(place)
        elif before.sheets or now.checksum == before.checksum:
            is_same = True
        else:
            is_same = not _is_hashed_whole(place)
        if not is_same or _described(before, number) != _described(now, number):
            raise InputError(
                f"{new} is not the map that was at {old}, and would give other values. Copy the "
                "original, or fit the model again."
            )
    followed = {new: digests[old] for old, new in zip(olds, news, strict=True) if old in digests}
    return fresh.model_copy(update={"content": now}), followed


def _urls(encoder: MapEncoder, facts: MapFacts) -> list[str]:
    return [sheet.url for sheet in facts.sheets] or [encoder._paths[0]]


def _described(facts: MapFacts, sheet: int) -> list[Any]:
    own = [one.model_dump(exclude={"url", "checksum"}) for one in facts.sheets[sheet : sheet + 1]]
    return [facts.crs, facts.band_names, *own]


def _is_hashed_whole(place: Location) -> bool:
    """Tell whether a lone map's checksum is the same wherever it lies. A VRT's is not."""
    files = dataset_files(place)
    return is_small(files) and all(file.url.startswith(place.url) for file in files)


def _sample_digest(place: Location) -> str:
    files = sorted(dataset_files(place), key=lambda file: (file.size, file.url))
    digest = xxhash.xxh3_128(str([file.size for file in files]).encode())
    for file in _spread(files, _FILES):
        for start in _spread(range(0, file.size, _PIECE_BYTES), _PIECES):
            digest.update(place.at(file.url).read(start, min(start + _PIECE_BYTES, file.size)))
    return digest.hexdigest()


def _spread(items: Any, count: int) -> list[Any]:
    """Pick evenly, with the first and the last."""
    picked = {n * (len(items) - 1) // (count - 1) for n in range(count)} if len(items) else ()
    return [items[position] for position in sorted(picked)]
