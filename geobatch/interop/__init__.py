"""Encoders in other libraries' terms: a scikit-learn transformer, and one-hot matrices."""

from typing import TYPE_CHECKING, Any

from geobatch.errors import import_extra
from geobatch.interop.expansion import one_hot

if TYPE_CHECKING:
    from geobatch.interop.transformer import EncoderTransformer

__all__ = ["EncoderTransformer", "one_hot"]


def __getattr__(name: str) -> Any:
    if name != "EncoderTransformer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_extra("geobatch.interop.transformer", extra="sklearn").EncoderTransformer
