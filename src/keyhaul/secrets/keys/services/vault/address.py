"""Which Vault servers may be sent a token. The operator says so; a file cannot."""

import os
import re

from keyhaul.secrets.keys.provider import Cause, KeyMissError

_ALLOWLIST = "SOPS_HC_VAULT_ALLOWLIST"
# Strict, so that no other URL parser can see another host in it.
_ADDRESS = re.compile(
    r"(https?)://([\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?((?:/\w[\w.-]*)*)/*", re.ASCII | re.IGNORECASE
)


def variable(name: str) -> str:
    """OpenBao's spelling of a variable, or else Vault's."""
    return os.environ.get(f"BAO_{name}") or os.environ.get(f"VAULT_{name}") or ""


def allowed(address: str) -> str:
    """The address in its plain form. Raises KeyMissError."""
    listed = os.environ.get(_ALLOWLIST, "").strip()
    trusted = [os.environ.get("VAULT_ADDR", ""), os.environ.get("BAO_ADDR", ""), *listed.split(",")]
    if listed != "none" and (plain := _plain(address)) and plain in map(_plain, trusted):
        return plain
    raise KeyMissError(
        f"its address is neither VAULT_ADDR nor in {_ALLOWLIST}, so it gets no token",
        f"if the server is yours, set VAULT_ADDR to it or list it in {_ALLOWLIST}"
        + "; keyhaul does not honour `all`, which would let any file collect the token" * (listed == "all"),
        Cause.NOT_ALLOWED,
    )


def _plain(address: str) -> str | None:
    if not (match := _ADDRESS.fullmatch(address.strip())):
        return None
    scheme, host, port, path = match.groups()
    is_usual = (scheme.lower(), port) in (("http", "80"), ("https", "443")) or port is None
    return f"{scheme}://{host}{'' if is_usual else f':{port}'}".lower() + path
