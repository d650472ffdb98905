"""Frozen, validated values: the one declaration behind Python, TOML, the CLI and the store."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from geobatch.errors import SettingsError, suggest


class Value(BaseModel):
    """An immutable record that round-trips through JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Settings(Value):
    """A value that users write. A mistake in it raises a one-line `SettingsError`.

    Declare each parameter as a field with a description. A validator raises `ValueError` with
    whole sentences, which reach the user as they are.
    """

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, /, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                # A misspelt key also shows up as a missing one; the misspelling is the cause.
                first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
                raise SettingsError(self._explain(first)) from None

    @classmethod
    def label(cls) -> str:
        """Return what error messages call this: the `title` of its class, or else its name."""
        return cls.model_config.get("title") or cls.__name__

    @classmethod
    def _explain(cls, error: ErrorDetails) -> str:
        key = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            return f"{cls.label()} has no parameter {key!r}. {suggest(key, cls.model_fields)}"
        if error["type"] == "value_error":
            cause = error["ctx"]["error"]
            return str(cause) if isinstance(cause, SettingsError) else f"{cls.label()}: {cause}"
        meaning = cls.model_fields[key].description if key in cls.model_fields else None
        hint = f" {key}: {meaning}" if meaning else ""
        if error["type"] == "missing" and len(error["loc"]) == 1:
            return f"{cls.label()} needs {key}.{hint}"
        rule = error["msg"][0].lower() + error["msg"][1:]
        return f"{cls.label()}: {key} cannot be {error['input']!r:.80} ({rule}).{hint}"
