"""Takes keys from a Secret that the repository may have written. Nothing in it may act on this machine."""

import re
from collections.abc import Mapping

from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind
from keyhaul.secrets.keys.provider import Cause, KeyMissError

_AGE_IDENTITY = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*(AGE-SECRET-KEY-[0-9A-Z-]+)")


def harmless_keys(name: str, entries: Mapping[str, bytes]) -> tuple[list[KeyFile], dict[str, KeyMissError]]:
    """Also, by provider, why an entry was left out."""
    files, refusals = [], {}
    for entry, data in sorted(entries.items()):
        file = KeyFile(f"{name}/{entry}", data)
        if file.credential_for:
            refusals[file.credential_for] = _refusal(file, "is a credential")
        elif file.kind is KeyKind.PGP:
            files.append(file)
        elif file.kind is KeyKind.AGE:
            if identities := _AGE_IDENTITY.findall(data):
                files.append(KeyFile(file.origin, b"\n".join(identities)))
            if b"AGE-PLUGIN-" in data:
                refusals["age"] = _refusal(file, "names an age plugin, which is a program")
    return files, refusals


def _refusal(file: KeyFile, why: str) -> KeyMissError:
    return KeyMissError(
        f"{file.origin} is not used: it {why}", "if you trust it, pass it with --keys", Cause.NOT_ALLOWED
    )
