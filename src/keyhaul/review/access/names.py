"""The names that comments and anchors in .sops.yaml give to keys."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.keys.provider import in_full
from keyhaul.secrets.sops.recipients import Recipient

_KEY = re.compile(
    r"age1[a-z0-9.+_-]{20,}|ssh-(?:ed25519|rsa) +AAAA[\w+/]+=*|arn:aws[\w-]*:kms:[\w:/-]+"
    r"|projects/[\w./:-]+/cryptoKeys/[\w-]+|https?://[\w.:-]+/(?:[\w./-]+/)?keys/[\w./-]+"
    r"|\b[a-z0-9-]+:[0-9a-f-]{36}\b|\b(?:0x)?(?:[0-9A-Fa-f]{4} {0,2}){3,15}[0-9A-Fa-f]{4}\b"
)
_OPENS_A_LIST = re.compile(r"[\s-]*(?!key_groups|creation_rules|keys)\w+:\s*(?:[>|][-+]?|\[)?\s*")


class Naming(NamedTuple):
    key: Recipient
    name: str
    is_own: bool = True
    """False for a comment further up in the same list, which may or may not be meant for this key too."""


def keys_in(text: str) -> list[Recipient]:
    keys = []
    for each in _KEY.findall(text):
        with suppress(KeyhaulError):
            keys.append(Recipient.recognise(each))
    return keys


def namings_in(config: bytes) -> Iterator[Naming]:
    """Each key comes at least once, if need be with an empty name."""
    above: list[str] = []
    is_fresh = False
    for line in config.decode("utf-8-sig", "replace").splitlines():
        code, comment = [*re.split(r"(?:^|\s)#", line, maxsplit=1), ""][:2]
        name = _name(comment)
        if (mentioned := keys_in(comment)) and not keys_in(code):
            yield from (Naming(key, name or " ".join(above) * is_fresh) for key in mentioned)
            above, is_fresh = [], False
        elif keys := keys_in(code):
            labels = re.findall(r"&([\w.@-]+)|ssh-\w+ +AAAA[\w+/]+=* +([^\s,\"'\]]+)", code)
            own = [each for each in (name, *map("".join, labels)) if each]
            for key in keys:
                yield from (Naming(key, each) for each in own or [""])
                if above and (is_fresh or not own):
                    yield Naming(key, " ".join(above), is_fresh and not name)
            is_fresh = False
        elif not code.strip() and comment:
            above, is_fresh = [*(above if is_fresh else ()), *filter(None, [name])], True
        elif not _OPENS_A_LIST.fullmatch(code):
            above, is_fresh = [], False
        elif name:
            above, is_fresh = [name], True


def _name(comment: str) -> str:
    name = " ".join(_KEY.sub("", comment).replace("#", " ").split()).strip(" -:=,")
    return name if in_full(name) == name else ""


def is_called(name: str, asked: str) -> bool:
    """`alice` is also `Alice (laptop)` and `admin_alice`."""
    return re.search(rf"(?<![^\W_]){re.escape(asked)}(?![^\W_])", name, re.IGNORECASE) is not None
