"""Where weights come from: a file, a URL or the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from geobatch.errors import GeobatchError, InputError, SettingsError, import_extra, suggest
from geobatch.io import InputPath, StorageOptions, locate

_HUB = "hf://"
GEOCLIP_ID = "VicenteVivanco/geoclip-location-encoder"
PUBLISHED = {GEOCLIP_ID: "model.safetensors"} | {
    f"microsoft/SatCLIP-{model}": f"satclip-{model.lower()}.ckpt"
    for images in ("ResNet18", "ResNet50", "ViT16")
    for model in (f"{images}-L10", f"{images}-L40")
}
"""The Hub ids that stand for a file. No others do, so a mistyped path never reaches the Hub."""


def _address(value: Any) -> Any:
    for model, file in PUBLISHED.items():
        if isinstance(value, str) and value.lower() == model.lower():
            return f"{_HUB}{model}/{file}"
    if isinstance(value, str) and re.fullmatch(r"microsoft/satclip[\w-]*", value, re.IGNORECASE):
        raise ValueError(f"{value} is not a published model. {suggest(value, PUBLISHED)}")
    return value


WeightsPath = Annotated[InputPath, BeforeValidator(_address)]
"""A path, a URL, a published model's id, or `hf://owner/name[@revision]/file`."""


@contextmanager
def open_weights(address: str, storage_options: StorageOptions, *, holds: str) -> Iterator[Path]:
    """Lend the file as a local path. Whatever goes wrong while it is read is blamed on it."""
    if address.startswith(_HUB):
        lent: Any = nullcontext(_download(address))
    else:
        location = locate(address, storage_options)
        if not location.stat():
            raise InputError(
                f"There is no weights file at {location}. Check the path. "
                f"A file on the Hugging Face Hub is written {_HUB}owner/name/file."
            )
        address, lent = str(location), location.as_path()
    with lent as path:
        try:
            yield path
        except Exception as error:  # damaged bytes make parsers raise nearly anything
            if isinstance(error, GeobatchError) and not isinstance(error, SettingsError):
                raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{address} cannot be read as {holds}: {cause or repr(error):.300}".rstrip(". \n")
                + ". Check that it is the right file, and complete."
            ) from error


def _download(address: str) -> Path:
    hub = import_extra("huggingface_hub", extra="hub")
    try:
        uri = hub.parse_hf_uri(address)
    except ValueError:
        uri = None
    if not (uri and uri.path_in_repo):
        raise SettingsError(f"{address} names no file. Write {_HUB}owner/name[@revision]/file.")
    try:
        found = hub.hf_hub_download(
            uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision
        )
    except Exception as error:  # its HTTP client's errors share no base with its own
        fault = "the Hugging Face Hub cannot be reached, or failed"
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            fault = "the Hugging Face Hub has no such file, or needs a token"
        elif hub.constants.HF_HUB_OFFLINE:
            fault = "it is not in the cache, and HF_HUB_OFFLINE is set"
        elif getattr(error, "filename", None):
            fault = f"the cache cannot be written: {error}"
        raise InputError(
            f"Cannot download {uri.path_in_repo} of {uri.id}: {fault} ({type(error).__name__}). "
            "Check the name and the connection, or give the path of a copy as weights."
        ) from error
    return Path(found)
