"""Making one request, and turning its failure into an error that names the cause and no secret."""

import errno
import os
import re
from collections.abc import Callable
from typing import Any

from obstore import exceptions

from geobatch.errors import ResourceError
from geobatch.io.clients import client_for, no_credentials
from geobatch.io.credentials import Credentials

# obstore gives these details only as text. They choose an error, and never a retry.
_STATUS = re.compile(r"status code: (([0-9]{3})[\w ]*)")
_PLACES = re.compile(r'\w+://\S*|path: "[^"]*"')
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_NO_CREDENTIALS = re.compile("/latest/api/token|/computeMetadata/|/metadata/identity/")

_answering: set[str] = set()
"""The servers that have worked. Only they are worth waiting for: another may be a wrong address."""


class StorageError(ResourceError):
    """An object store or web server refuses a request, or does not answer."""


class UnsupportedRangeError(Exception):
    """The server does not serve this kind of byte range."""


class PastTheEndError(Exception):
    """The byte range starts where the file has ended."""


def request[Answer](
    root: str, options: Credentials, url: str, send: Callable[[Any], Answer]
) -> Answer:
    """Return `send(store)`. It must read the whole answer, and be safe to repeat.

    obstore retries the faults that may pass, but not every answer that is cut off halfway. That
    gives a `GenericError`, as a server that stays down does, and the request is made once more.
    """
    for patient in (False, root in _answering):
        store = client_for(root, options, patient=patient)
        try:
            answer = send(store)
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            kind, text = type(error), options.conceal(str(error))
        else:
            _answering.add(root)
            return answer
        if kind is not exceptions.GenericError:
            break
    # Outside the handler, so that no traceback chains obstore's own message.
    raise _failure(kind, text, url)


def _failure(kind: type[Exception], text: str, url: str) -> Exception:
    status = int(found[2]) if (found := _STATUS.search(text)) else None
    words = _PLACES.sub("", text)  # a key may hold any word
    if _NO_CREDENTIALS.search(text):
        return StorageError(no_credentials(url))
    if _NO_BUCKET.search(words):
        return StorageError(f"The bucket of {url} does not exist. Check its name, or create it.")
    if kind is FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    if kind in (exceptions.AlreadyExistsError, exceptions.PreconditionError):
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url)
    if status == 416 or "bytes 0--1/0" in text:  # MinIO's answer for the tail of an empty file
        return PastTheEndError()
    if kind is exceptions.NotSupportedError or "non-partial response" in text:
        return UnsupportedRangeError()
    if status in (401, 403) or "AccessDenied" in words:  # a bulk delete says so with 200
        return StorageError(
            f"Access to {url} is denied ({_cause(text)}). "
            "Check the credentials, and what they are allowed to do."
        )
    return StorageError(
        f"A request for {url} failed ({_cause(text)}). "
        "Check the URL, the endpoint, the region and the network, then try again."
    )


def _cause(text: str) -> str:
    """Keep the status and its code. A server's full answer may quote the request's signature."""
    if status := _STATUS.search(text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"{status[1]}: {code[1]}" if code else status[1]
    system = re.search(r'message: "([^"]+)"', text)
    return system[1] if system else text.partition("\n")[0].rpartition(" - ")[2][:200]
