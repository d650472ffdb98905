"""Arrays as encoder fields: weights and fitted state, named in a recipe by their content."""

import hashlib
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo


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
