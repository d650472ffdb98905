"""Making one request: again if the fault may pass, and else with an error that names the cause."""

import errno
import itertools
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from obstore import exceptions

from geobatch.errors import ResourceError
from geobatch.io.clients import connection, no_credentials
from geobatch.io.credentials import Credentials

Answer = TypeVar("Answer")

ATTEMPTS = 12
FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 20.0
_ATTEMPTS_AT_A_STRANGER = 4

_STATUS = re.compile(r"status code: ([0-9]{3})")
# S3 answers these with 400 and 409, and asks for the request again.
_PASSING = re.compile("RequestTimeout|IncompleteBody|ConditionalRequestConflict|OperationAborted")
_PLACES = re.compile(r'\w+://\S*|path: "[^"]*"')
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_NO_CREDENTIALS = re.compile("/latest/api/token|/computeMetadata/|/metadata/identity/")


class StorageError(ResourceError):
    """An object store or web server refuses a request, or does not answer."""


class UnsupportedRangeError(Exception):
    """The server does not serve this kind of byte range."""


class PastTheEndError(Exception):
    """The byte range starts where the file has ended."""


def request(root: str, options: Credentials, url: str, send: Callable[[Any], Answer]) -> Answer:
    """Return `send(store)`. It must read the whole answer, and be safe to repeat."""
    link = connection(root, options)
    for attempt in itertools.count(1):
        try:
            answer = send(link.store)
        except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
            kind, text = type(error), options.conceal(str(error))
        else:
            link.answered = True
            return answer
        # Raised outside the handler, so that no traceback chains obstore's own message.
        found = _STATUS.search(text)
        status = int(found[1]) if found else None
        if _NO_CREDENTIALS.search(text):
            # A machine that has given credentials before will renew them.
            if not link.answered and not _is_passing(status):
                raise StorageError(no_credentials(url))
        elif lasting := _lasting(kind, status, text, url):
            link.answered |= status is not None
            raise lasting
        link.answered |= status is not None
        if attempt >= (ATTEMPTS if link.answered else _ATTEMPTS_AT_A_STRANGER):
            break
        pause = min(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1), _LONGEST_PAUSE_SECONDS)
        time.sleep(pause * random.uniform(0.5, 1))
    raise StorageError(
        f"{url} failed {attempt} times in a row ({_cause(text)}). "
        "Check the endpoint and the network, then try again."
    )


def _is_passing(status: int | None) -> bool:
    return status is not None and (status in (408, 429) or 500 <= status != 501)


def _lasting(kind: type[Exception], status: int | None, text: str, url: str) -> Exception | None:
    """Return the error to raise, unless the same request may yet succeed."""
    words = _PLACES.sub("", text)  # a key may hold any word
    if _PASSING.search(words) or _is_passing(status):
        return None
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
    if status or kind is not exceptions.GenericError or re.search("redirect|header|certif", words):
        return StorageError(
            f"{url} cannot be used ({_cause(text)}). Check the URL, the endpoint and the region."
        )
    return None


def _cause(text: str) -> str:
    """Keep the status and its code. A server's full answer may quote the request's signature."""
    if status := re.search(r"status code: ([0-9]{3}[\w ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"{status[1]}: {code[1]}" if code else status[1]
    system = re.search(r'message: "([^"]+)"', text)
    return system[1] if system else text.partition("\n")[0].rpartition(" - ")[2][:200]
