"""Storage options, and the secrets that people put inside URLs. Neither is printed or stored."""

import base64
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote, unquote

from geobatch.errors import SettingsError

WEB_SCHEMES = ("http", "https")

_URL = re.compile(
    r"(?P<scheme>\w+)://(?:(?P<user>[^/?#]*)@)?(?P<place>[^?#]*)(?:\?(?P<query>[^#]*))?", re.S
)
# The parameters with which S3, CloudFront, GCS and Azure sign a URL. They differ at each signing.
_SIGNING = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|policy"
    r"|key-pair-id|(access_)?token|sig|s[eiprstv]|s(ip|pr|rt)|sk(oid|tid|[estv]))=",
    re.I,
)
_NO_PORT = "(?![0-9]+/)"
_PASSWORD = re.compile(rf"://[^/@:]*:{_NO_PORT}(.*)@", re.S)
_TOKEN = re.compile(r"https?://(?!query-)([^/@:]*)@", re.I)
_SIGNATURE = re.compile(r"[?&][\w-]*(?:sig|signature|token|key|credential)=([^&]*)", re.I)
_QUERY_TAG = re.compile("query-[0-9a-f]{8}")

# What `public_url` took out of each URL that this process was given.
_taken_from_urls: dict[str, dict[str, Any]] = {}


class Credentials(Mapping[str, Any]):
    """Storage options that can travel in a task, whose arguments Dask may write to its logs."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options or {}, Mapping):
            raise SettingsError('storage_options must be a dict, as in {"region": "eu-west-1"}.')
        self._options = dict(options or {})

    def __getitem__(self, key: str) -> Any:
        return self._options[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __hash__(self) -> int:
        return hash(frozenset(self._options))

    def __repr__(self) -> str:
        return "<credentials>"

    def covering(self, urls: Iterable[str]) -> Self:
        """Add what was taken out of these URLs, so that another process can read them too."""
        taken = {url: self.of(url) for url in urls if url in _taken_from_urls}
        return type(self)(self._options | taken)

    def of(self, url: str) -> Self:
        """Return the options for one URL. A key such as `s3://bucket` holds options of its own."""
        scopes = [key for key in self if "://" in key and _covers(key, url)]
        plain = {key: value for key, value in self.items() if "://" not in key}
        given = self[max(scopes, key=len)] if scopes else plain
        return type(self)({**given, **_taken_from_urls.get(url, {})})

    def conceal(self, text: str) -> str:
        """Blank out the secrets of these options, of the environment and of every URL."""
        for secret in sorted({*_secrets(self), *_secrets(os.environ)}, key=len, reverse=True):
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return conceal_urls(text)


def conceal_urls(text: str, sources: Sequence[str] = ()) -> str:
    """Take the login and the query string out of each URL in a text.

    The text may also quote mere pieces of the URLs in `sources`, so their secrets are blanked too.
    """
    pieces = {
        piece
        for source in sources
        for pattern in (_PASSWORD, _TOKEN, _SIGNATURE)
        for secret in pattern.findall(source)
        for piece in (secret, unquote(secret), *re.split(r"[\s,=:/@]", secret))
        if len(piece) > 3
    }
    for password in (found for source in sources for found in _PASSWORD.findall(source)):
        pieces |= {f":{password[:end]}" for end in range(3, len(password))}  # if it was cut short
    for piece in sorted(pieces, key=len, reverse=True):
        text = text.replace(piece, "***")
    text = re.sub(
        rf"(?<=//)[^\s/@]*:{_NO_PORT}\S*@|(?:(?<=http://)|(?<=https://))[^\s/]*@", "", text
    )
    return re.sub(r"(https?://[^\s?]*|//[^\s?]*(?=\?[\w-]+=))\?[^\s)'\"]*", r"\1", text, flags=re.I)


def _covers(scope: str, url: str) -> bool:
    return f"{url}/".startswith(scope if scope.endswith("/") else f"{scope}/")


def _secrets(options: Mapping[str, Any], *, all_secret: bool = False) -> Iterator[str]:
    for key, value in options.items():
        secret = all_secret or bool(re.search("key|secret|token|password|headers|query", key, re.I))
        if isinstance(value, Mapping):
            yield from _secrets(value, all_secret=secret and "://" not in key)
        elif secret and isinstance(value, str) and len(value) > 3:
            yield value


def public_url(url: str) -> str:
    """Return a URL without its password and query string, which only this process remembers."""
    parts = _URL.match(url)
    if not parts:
        raise SettingsError("A URL must start with its scheme, as in s3://bucket/out.zarr.")
    scheme, user, query = parts["scheme"].lower(), parts["user"] or "", parts["query"] or ""
    # A slash inside a password makes its first half look like a port.
    stray_password = re.match(r"[^/\[]*:(?![0-9]*(/|$))", parts["place"])
    unnamed = [pair for pair in query.split("&") if pair and not _SIGNING.match(pair)]
    if scheme not in WEB_SCHEMES:
        if stray_password or ":" in user or any(map(_SIGNING.match, query.split("&"))):
            raise SettingsError(
                f"A {scheme}:// URL cannot hold credentials. "
                "Give them in the environment or in storage_options."
            )
        return f"{scheme}{url[len(scheme) :]}"
    if stray_password:
        raise SettingsError("A URL's port must be a number, and its password percent-encoded.")
    if _QUERY_TAG.fullmatch(user):
        return url
    taken: dict[str, Any] = {"query": query} if query else {}
    if user:
        login = unquote(user if ":" in user else f"{user}:").encode()
        taken["authorization_token"] = f"Basic {base64.b64encode(login).decode()}"
    # Other parameters may choose the file, as in ?id=7, so a digest keeps such URLs apart.
    digest = hashlib.sha256("&".join(unnamed).encode()).hexdigest()[:8]
    public = f"{scheme}://{f'query-{digest}@' if unnamed else ''}{parts['place']}"
    if taken:
        _taken_from_urls[public] = taken
    return public
