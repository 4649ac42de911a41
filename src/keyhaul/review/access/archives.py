"""What a file or a value holds in a form that a search of its bytes would miss."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from keyhaul import limits
from keyhaul.errors import LimitError

_DEEPEST = 8
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BZIP2 = re.compile(rb"BZh\d1AY&SY")
# 7-Zip, RAR, Zstandard, LZ4 and Git's bundles.
_OTHERS = (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_BUNDLES = (b"# v2 git bundle\n", b"# v3 git bundle\n")
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)


def unpacked(data: bytes) -> list[bytes]:
    """The innermost files. None for what is no archive. Raises LimitError if some cannot be read."""
    found, waiting, room, count = [], [(data, 0)], limits.UNPACKED_BYTES, 0
    while waiting:
        data, depth = waiting.pop()
        is_archive = False
        try:
            for stream in _members(data):
                is_archive, count = True, count + 1
                room -= len(member := stream.read(room + 1))
                if room < 0 or depth == _DEEPEST or count > limits.FILES:
                    raise LimitError("it is an archive that holds too much")
                waiting.append((member, depth + 1))
        except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile):
            raise LimitError("it is an archive that is damaged or has a password") from None
        if depth and not is_archive:
            found.append(data)
    return found


def _members(data: bytes) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    if data.startswith(b"\x1f\x8b\x08"):
        yield gzip.GzipFile(fileobj=io.BytesIO(data))
    elif _BZIP2.match(data):
        yield bz2.BZ2File(io.BytesIO(data))
    elif data.startswith(b"\xfd7zXZ\0"):
        with lzma.LZMAFile(io.BytesIO(data)) as stream:
            yield stream
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            yield from map(zipped.open, zipped.infolist())
    elif data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            yield from filter(None, (tar.extractfile(each) for each in tar if each.isfile()))
    elif data.startswith(_UTF16):
        yield io.BytesIO(data.decode("utf-16", "replace").encode())
    elif data.startswith((*_OTHERS, *_BUNDLES)):
        raise LimitError("it is an archive of a kind that keyhaul does not read")
