"""JSON documents that may refer to arrays, which are stored beside them under their digests."""

import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.encoders.state import digest
from geobatch.errors import DamagedStoreError
from geobatch.io import Location
from geobatch.io.ahead import SMALL_FILES, map_all


def write_json(file: Location, document: Any, *, exclusive: bool = False) -> None:
    file.write(json.dumps(document, allow_nan=False).encode(), exclusive=exclusive)


def read_json(file: Location) -> Any:
    try:
        return json.loads(file.read())
    except (FileNotFoundError, ValueError) as error:
        raise _damaged(file, error) from error


def write_array(file: Location, array: NDArray[Any]) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    file.write(buffer.getbuffer())


def read_array(file: Location) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.load(io.BytesIO(file.read()), allow_pickle=False)
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise _damaged(file, error) from error
    array.flags.writeable = False
    return array


def publish(
    folder: Location,
    name: str,
    document: Any,
    state: Mapping[str, NDArray[Any]],
    *,
    replace: bool = False,
) -> None:
    """Store a document after the arrays that it refers to. Without `replace`, the first wins."""

    def write_unless_stored(key: str) -> None:
        if not (file := _state_file(folder, key)).stat():
            write_array(file, state[key])

    map_all(write_unless_stored, list(state), SMALL_FILES)
    with suppress(FileExistsError):
        write_json(folder / name, document, exclusive=not replace)


def with_state(document: Any, folder: Location) -> Any:
    """Replace each reference in a document with the array itself."""
    if isinstance(document, list):
        return [with_state(item, folder) for item in document]
    if not isinstance(document, dict):
        return document
    if list(document) != ["$array"]:
        return {key: with_state(value, folder) for key, value in document.items()}
    key = document["$array"]
    if not re.fullmatch("[0-9a-f]{64}", str(key)):
        raise DamagedStoreError(f"The plan in {folder} is damaged: {key!r:.80} is no digest.")
    array = read_array(file := _state_file(folder, key))
    if digest(array) != key:
        raise _damaged(file, ValueError())
    return array


def _state_file(folder: Location, key: str) -> Location:
    return folder / "state" / f"{key}.npy"


def _damaged(file: Location, error: Exception) -> DamagedStoreError:
    fault = "missing" if isinstance(error, FileNotFoundError) else "damaged"
    return DamagedStoreError(f"{file} is {fault}. Restore it, or run the job into a new store.")
