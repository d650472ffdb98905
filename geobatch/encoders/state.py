"""Arrays as encoder fields: weights and fitted state, named in a recipe by their content."""

import hashlib
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo

from geobatch.settings import Settings


def digest(array: NDArray[Any]) -> str:
    """Return the SHA-256 of an array's type, shape and values."""
    content = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    content.update(array.reshape(-1).view(np.uint8).data)
    return content.hexdigest()


def _freeze(value: Any) -> NDArray[Any]:
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "biufU":
        raise ValueError(f"An encoder's state must be numbers or text, not {array.dtype}.")
    if array.flags.writeable:
        array = array.copy()  # the caller's later edits must not reach a frozen value
        array.flags.writeable = False
    return array


def _reference(array: NDArray[Any], info: SerializationInfo) -> Any:
    if info.mode == "python":
        return array
    name = digest(array)
    if info.context is not None:
        info.context[name] = array
    return {"$array": name}


# Dumping to JSON replaces the array with its digest, and collects it in the dump's `context`.
Array = Annotated[NDArray[Any], PlainValidator(_freeze), PlainSerializer(_reference)]


class StatefulSettings(Settings):
    """Compares, copies and pickles by its fields, which may be arrays, and not by its caches."""

    def __eq__(self, other: object) -> bool:
        # Compared as JSON, where state arrays are digests and cached tables are absent.
        return type(other) is type(self) and other.model_dump_json() == self.model_dump_json()

    def __hash__(self) -> int:
        return hash((type(self), self.model_dump_json()))

    def __copy__(self) -> Self:
        # Cached tables and open files are made again where they are needed.
        copied = super().__copy__()
        for cached in vars(copied).keys() - type(self).model_fields:
            del vars(copied)[cached]
        return copied

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self.__copy__()  # every field is immutable

    def __getstate__(self) -> dict[str, Any]:
        return Settings.__getstate__(self.__copy__())
