"""A user's fitted Python model. A store holds only its digest, so opening one runs no code."""

import io
import pickle
from collections.abc import Mapping
from functools import cached_property
from types import FunctionType
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import cloudpickle

from geobatch.digests import send_by_value, state_digest
from geobatch.errors import InputError, SettingsError

DIGEST = "python_model"
"""The key under which a recipe holds a model's digest."""


class _ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            send_by_value(value)
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented or len(reduced) == 2:
            return reduced
        # cloudpickle loads a class that it has seen *into* that class, which would freeze the
        # globals of the user's own. Without its tracking id, each copy gets a class to itself.
        make, (*definition, _, extra), *state = reduced
        return make, (*definition, None, extra), *state


class PythonModel:
    """A copy of a model as it was when it was given, so that fitting it again changes no job."""

    at_hand: ClassVar[WeakValueDictionary[str, "PythonModel"]] = WeakValueDictionary()
    """The models of this process, by their digests, for as long as something holds them."""

    def __init__(self, digest: str, kind: str, pickled: bytes | None = None) -> None:
        self.digest, self.kind, self.pickled = digest, kind, pickled
        # Every copy holds the first, so that the model is at hand while any of them lives.
        self._first = self.at_hand.get(digest)
        if pickled and not self._first:
            self.at_hand[digest] = self

    @classmethod
    def of(cls, value: Any) -> "PythonModel":
        """Take a fitted model, or what a recipe says of one."""
        if isinstance(value, PythonModel):
            return value
        if isinstance(value, Mapping) and DIGEST in value:
            return cls(value[DIGEST], value["kind"])
        if isinstance(value, type):
            raise SettingsError(f"{value.__name__} is a class. Give a fitted model of it.")
        kind = type(value)
        try:
            _ModelPickler(file := io.BytesIO()).dump(value)
            digest = state_digest(pickle.loads(pickled := file.getvalue()))
        except Exception as error:  # a model's own code runs here
            raise SettingsError(
                f"This {kind.__name__} cannot be sent to the workers, because it cannot be pickled "
                f"({error}). Export it to ONNX, and give the file."
            ) from error
        return cls(digest, kind.__name__, pickled)

    def recipe(self) -> dict[str, str]:
        return {DIGEST: self.digest, "kind": self.kind}

    @cached_property
    def model(self) -> Any:
        if not (first := self.at_hand.get(self.digest)):
            raise InputError(
                f"A store never keeps a Python model, and this {self.kind} is not at hand. "
                "Give it again, as in geobatch.verify(path, models=[model]) or "
                "encoder.replace(model=model)."
            )
        if first is not self:
            return first.model
        assert self.pickled
        model = pickle.loads(self.pickled)
        if hasattr(model, "get_params") and hasattr(model, "set_params"):  # Dask owns the threads
            keys = [key for key in model.get_params() if key.rpartition("__")[2] == "n_jobs"]
            model.set_params(**dict.fromkeys(keys, 1))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonModel, (self.digest, self.kind, (self._first or self).pickled)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.digest[:8]}>"
