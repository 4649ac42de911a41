"""Generated values as the inventory stores them."""

from typing import Any, NamedTuple

from keyhaul.state.sealed import sealed, unsealed


class Kept(NamedTuple):
    """The value of one field, with digests of what it was drawn for."""

    value: Any
    parts: list[list[Any]]
    probe: str
    inputs: str
    outline: str
    build: str


History = dict[str, list[Kept]]
"""By the object's place and the key path: the last value, and then the one before."""


def seal(history: History, digest_key: bytes) -> bytes:
    return sealed(history, digest_key, b"generated")


def unseal(stored: bytes, digest_key: bytes) -> History:
    found = unsealed(stored, digest_key, b"generated") or {}
    return {key: [Kept(*each) for each in kept] for key, kept in found.items()}
