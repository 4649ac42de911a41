"""Tells an OpenPGP message by its first bytes, with no library."""

import re

# A first packet that holds an encrypted session key, in the old or the new framing, or armor.
_PGP_MESSAGE = re.compile(
    rb"\x84.[\x03\x06]|\x85..[\x03\x06]|\xc1..?[\x03\x06]|(?:\xef\xbb\xbf)?\s*-----BEGIN PGP MESSAGE-----",
    re.DOTALL,
)


def is_pgp_message(data: bytes) -> bool:
    return _PGP_MESSAGE.match(data) is not None
