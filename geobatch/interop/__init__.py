"""Encoders in other libraries' terms: scikit-learn transformers, and one-hot matrices."""

from typing import TYPE_CHECKING, Any

from geobatch.errors import import_extra
from geobatch.interop.expansion import one_hot

if TYPE_CHECKING:
    from geobatch.interop.feature_transformer import FeatureTransformer
    from geobatch.interop.serving import relocate
    from geobatch.interop.transformer import EncoderTransformer

__all__ = ["EncoderTransformer", "FeatureTransformer", "one_hot", "relocate"]

_HOMES = {
    "EncoderTransformer": "transformer",
    "FeatureTransformer": "feature_transformer",
    "relocate": "serving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_extra(f"{__name__}.{_HOMES[name]}", extra="sklearn"), name)
