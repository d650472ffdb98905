"""Which of a job's encoders are the user's own, so that editing one outdates its stores.

A model or a file that the class uses shows only in its values, so `revisions.stale_feature` also
computes some blocks again.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from geobatch.digests import code_digest, is_installed
from geobatch.encoders.base import Encoder, registry
from geobatch.errors import SettingsError


def own_code(encoders: Iterable[Encoder]) -> dict[str, str]:
    """Digest each class that is the user's own, among these encoders and those inside them."""
    own = {kind for kind in _classes(tuple(encoders)) if not is_installed(kind)}
    for kind in own:
        if "name" in vars(kind) and registry.get(kind.name) is not kind:
            raise SettingsError(
                f"Another class has taken the name {kind.name!r} since this encoder was made. "
                "Make the encoder again, or give each class a name of its own."
            )
    return {kind.label(): code_digest(kind) for kind in own}


def _classes(value: Any) -> Iterator[type[Encoder]]:
    if isinstance(value, Encoder):
        yield type(value)
    if isinstance(value, BaseModel):
        value = [item for _, item in value]
    for item in value if isinstance(value, list | tuple) else ():
        yield from _classes(item)
