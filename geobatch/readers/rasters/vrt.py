"""The files that a VRT draws on, reached as geobatch reaches any other, and not by GDAL itself."""

import io
import posixpath
import re
from typing import BinaryIO
from xml.etree import ElementTree

from geobatch.errors import InputError
from geobatch.io import Location, locate

IS_VRT = re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<VRTDataset")

_SCHEMES = {"vsis3": "s3://", "vsigs": "gs://", "vsiaz": "az://", "vsicurl": ""}
_SUBDATASET = re.compile(r'([A-Z]\w+:")(.+)(":.*)')
_MOST_NESTED = 8


class Mosaic:
    """A VRT and those inside it, rewritten to name each source by a number."""

    ROOT = "vrt/0"

    def __init__(self, location: Location) -> None:
        self.files: list[Location] = []
        """The VRT, and then its sources."""
        self._numbers: dict[str, int] = {}
        self._documents: dict[int, bytes] = {}
        self._add(location, depth=0)

    @property
    def is_local(self) -> bool:
        return not any("://" in file.url for file in self.files)

    def open(self, path: str) -> BinaryIO:
        """Serve GDAL a rewritten VRT, a source, or a file beside a source such as its mask."""
        found = re.fullmatch(r"vrt/([0-9]+)(\.msk|\.aux\.xml)?", path)
        if not found or (number := int(found[1])) >= len(self.files):
            raise FileNotFoundError(path)
        if number in self._documents and not found[2]:
            return io.BytesIO(self._documents[number])
        file = self.files[number]
        return file.at(file.url + (found[2] or "")).open()

    def _add(self, file: Location, depth: int) -> int:
        if file.url in self._numbers:
            return self._numbers[file.url]
        number = self._numbers[file.url] = len(self.files)
        self.files.append(file)
        if depth == 0 or file.name.lower().endswith(".vrt"):
            if depth > _MOST_NESTED:
                raise InputError(f"{self.files[0]} nests more than {_MOST_NESTED} VRTs.")
            self._documents[number] = self._rewritten(file, depth)
        return number

    def _rewritten(self, vrt: Location, depth: int) -> bytes:
        try:
            root = ElementTree.fromstring(vrt.read())
        except ElementTree.ParseError as error:
            raise InputError(f"{vrt} is a VRT that is damaged or cut short: {error}.") from None
        except FileNotFoundError:
            raise InputError(f"{self.files[0]} draws on {vrt}, which is missing.") from None
        for element in root.iter():
            if element.tag.lower() in ("sourcefilename", "sourcedataset"):
                name = (element.text or "").strip()
                parts = _SUBDATASET.fullmatch(name)
                before, name, after = parts.groups() if parts else ("", name, "")
                flags = {key.lower(): value for key, value in element.items()}
                source = _source(vrt, name, relative=flags.get("relativetovrt") == "1")
                element.text = f"{before}{self._add(source, depth + 1)}{after}"
                element.attrib = {"relativeToVRT": "1"}
        document: bytes = ElementTree.tostring(root)
        return document


def _source(vrt: Location, name: str, *, relative: bool) -> Location:
    if virtual := re.match(r"/(vsi[a-z0-9]+)(?:_streaming)?/", name):
        if virtual[1] not in _SCHEMES:
            raise InputError(
                f"{vrt} has a source in /{virtual[1]}/, which geobatch does not read. Its sources "
                "must be plain files, on a disk, in a bucket or on a web server."
            )
        name = _SCHEMES[virtual[1]] + name[virtual.end() :]
    scheme, separator, place = vrt.url.rpartition("://")
    if "://" in name:
        is_near = separator and name.startswith(f"{scheme}://{place.partition('/')[0]}/")
        source = vrt.at(name) if is_near and "?" not in name else locate(name)
    elif relative and not name.startswith("/"):
        place = posixpath.normpath(posixpath.join(posixpath.dirname(place), name))
        source = vrt.at(f"{scheme}{separator}{place}")
    else:
        source = locate(name)
    if separator and "://" not in source.url:
        raise InputError(
            f"{vrt} is remote, but draws on the local file {name}. Build it again, with paths "
            "that are relative to it."
        )
    return source
