"""Private keys in clear. A header with no key under it is none."""

import re
from collections.abc import Iterator

from keyhaul.errors import KeyPath
from keyhaul.review.check.findings import Code, Finding, finding

_AGE = re.compile(rb"AGE-SECRET-KEY-(PQ-)?1[02-9AC-HJ-NP-Z]{58,}")
_ARMOR = re.compile(
    rb"-----BEGIN ((?:[A-Z0-9]+ )?)PRIVATE KEY(?: BLOCK)?-----((?>[^-]++|-(?!----))*+)-----END "
)
_ARMOR_HEADER = re.compile(rb"(?:Proc-Type|DEK-Info|Version|Comment): .*")
_BODY = re.compile(rb"[A-Za-z0-9+/=]{64,}")
# A secret-key packet: its framing, version, time of creation and algorithm.
_PGP_PACKET = re.compile(rb"(?:\x94.|\x95..|\xc5..?)[\x04-\x06].{4}[\x01\x11\x13\x16\x1b\x1c]", re.DOTALL)
_NAMES = {b"OPENSSH ": "an SSH", b"PGP ": "an OpenPGP"}


def private_keys(data: bytes) -> Iterator[tuple[str, int]]:
    """What each is, and where it starts."""
    if data.startswith(b"\0GITCRYPTKEY"):
        yield "a git-crypt", 0
    elif _PGP_PACKET.match(data):
        yield "an OpenPGP", 0
    if b"AGE-SECRET-KEY-" in data:
        from bech32 import bech32_decode

        for key in _AGE.finditer(data):
            if key[1] or bech32_decode(key[0].decode())[0]:
                yield "an age", key.start()
    if b"PRIVATE KEY" in data and b"-----END " in data:
        for key in _ARMOR.finditer(data):
            if _is_key_body(key[2]):
                yield _NAMES.get(key[1], "a PEM"), key.start()


def _is_key_body(text: bytes) -> bool:
    """It may be indented, commented out, or inside a quoted string."""
    lines = _ARMOR_HEADER.sub(b"", re.sub(rb"\\[rn]", b"\n", text))
    body = re.sub(rb"""[\s"'#,\\]""", b"", lines)
    return bool(_BODY.fullmatch(body)) and len(set(body)) > 20


def key_findings(path: str, data: bytes) -> list[Finding]:
    found, line, counted = [], 1, 0
    for kind, start in sorted(private_keys(data), key=lambda key: key[1]):
        line, counted = line + data.count(b"\n", counted, start), start
        found.append(key_finding(path, line, kind))
    return found


def key_finding(
    path: str, line: int | None, kind: str, subject: str | None = None, key_path: KeyPath = ()
) -> Finding:
    fix = "remove or encrypt it; if it was ever pushed, replace the key, since history keeps it"
    return finding(
        Code.PRIVATE_KEY,
        path,
        line,
        f"{kind} private key is in clear",
        fix,
        subject=subject,
        key_path=key_path,
    )
