"""Reads a command's output, in which clear manifests and whole encrypted files may follow each other."""

import re
from collections.abc import Iterator
from itertools import groupby

from keyhaul.build.context import Context
from keyhaul.build.documents import (
    manifests_in,
    manifests_in_output,
    read_manifests,
    stays_encrypted,
)
from keyhaul.errors import IntegrityError
from keyhaul.model import Manifest, Skipped

_DOCUMENT_START = re.compile(rb"^(?=---(?:\s|$))", re.MULTILINE)
_MAC = re.compile(rb"^sops:\r?\n(?:[ \t].*\n|\r?\n)*?[ \t]+mac: *(\S+)", re.MULTILINE)
_MANIFEST_KEY = re.compile(rb'^kind:|\A(?>.*?^[ \t]*\{).*"kind"', re.MULTILINE | re.DOTALL)


def read_output(
    context: Context, name: str, output: bytes, encrypted: dict[str, bytes]
) -> Iterator[Manifest | Skipped]:
    """`cat` puts no --- between files, so those of the tree are first found by their bytes."""
    position = 0
    for start, length, path in sorted(
        _whole_files(output, encrypted), key=lambda found: (found[0], -found[1])
    ):
        if start >= position:
            yield from _read_stream(context, name, output[position:start])
            yield from read_manifests(context, path)
            position = start + length
    yield from _read_stream(context, name, output[position:])


def without_whole_files(output: bytes, encrypted: dict[str, bytes]) -> bytes:
    for path in {path for *_, path in _whole_files(output, encrypted)}:
        output = output.replace(encrypted[path].strip(), b"\n---\n")
    return output


def _whole_files(output: bytes, encrypted: dict[str, bytes]) -> Iterator[tuple[int, int, str]]:
    for path, data in encrypted.items():
        data = data.strip()
        start = output.find(data) if _MANIFEST_KEY.search(data) else -1
        while start >= 0:
            yield start, len(data), path
            start = output.find(data, start + len(data))


def _read_stream(context: Context, name: str, stream: bytes) -> Iterator[Manifest | Skipped]:
    """Neighbouring documents with the same MAC are one encrypted file."""
    for mac, documents in groupby(
        _DOCUMENT_START.split(stream), lambda text: (found := _MAC.search(text)) and found[1]
    ):
        data = b"".join(documents)
        stored = context.files.opener.peel(name, data, is_pgp=False) if mac else None
        if stored is None or stays_encrypted(stored):
            yield from manifests_in_output(context, name, data)
            continue
        try:
            yield from manifests_in(context, context.open_loose(stored))
        except IntegrityError as error:
            error.line = None
            error.hint = (
                "a command changed an encrypted file; print it with cat, or delete .flux.yaml "
                "and keyhaul will decrypt it before it runs kustomize"
            )
            raise
