"""Takes keys from a Secret that the repository may have written. Nothing in it may act on this machine."""

import json
import os
import re
from collections.abc import Mapping

from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind
from keyhaul.secrets.keys.provider import Cause, KeyMissError

_AGE_IDENTITY = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*(AGE-SECRET-KEY-[0-9A-Z-]+)")
_GOOGLE_FIELDS = {
    "service_account": ("client_email", "private_key", "private_key_id", "project_id"),
    "authorized_user": ("client_id", "client_secret", "refresh_token", "quota_project_id"),
}
_GOOGLE_TOKENS = "https://oauth2.googleapis.com/token"
_AZURE_PROOFS = (
    {"tenantId", "clientId", "clientSecret"},
    {"tenantId", "clientId", "clientCertificate"},
    {"tenant", "appId", "password"},
)
_AZURE_AUTHORITIES = (
    *("login.microsoftonline.com", "login.microsoftonline.us"),
    *("login.chinacloudapi.cn", "login.partner.microsoftonline.cn"),
)


def harmless_keys(name: str, entries: Mapping[str, bytes]) -> tuple[list[KeyFile], dict[str, KeyMissError]]:
    """Also, by provider, why an entry was left out."""
    files, refusals = [], {}
    for entry, data in sorted(entries.items()):
        file = KeyFile(f"{name}/{entry}", data)
        if file.credential_for:
            try:
                files.append(_credential(file))
            except KeyMissError as refusal:
                refusals[file.credential_for] = refusal
        elif file.kind is KeyKind.PGP:
            files.append(file)
        elif file.kind is KeyKind.AGE:
            if identities := _AGE_IDENTITY.findall(data):
                files.append(KeyFile(file.origin, b"\n".join(identities)))
            if b"AGE-PLUGIN-" in data:
                refusals["age"] = _refusal(file, "names an age plugin, which is a program")
    return files, refusals


def _credential(file: KeyFile) -> KeyFile:
    """Written afresh, so that the service reads just what was checked."""
    from keyhaul.secrets.keys.services import settings_in

    if file.credential_for in ("kms", "hc_vault"):
        return file  # a static key or token, and the entry cannot say where it goes
    entry = {str(name): str(value) for name, value in settings_in(file).items() if value}
    checked = _google(file, entry) if file.credential_for == "gcp_kms" else _azure(file, entry)
    return KeyFile(file.origin, json.dumps(checked).encode())


def _google(file: KeyFile, entry: dict[str, str]) -> dict[str, str]:
    # The other types fetch their proof from a file, an address or a program that they name.
    if not (fields := _GOOGLE_FIELDS.get(entry.get("type", ""))):
        raise _refusal(file, f"is not of the type {' or '.join(_GOOGLE_FIELDS)}")
    return {name: entry[name] for name in ("type", *fields) if name in entry} | {"token_uri": _GOOGLE_TOKENS}


def _azure(file: KeyFile, entry: dict[str, str]) -> dict[str, str]:
    def host(authority: str) -> str:
        return authority.lower().removeprefix("https://").rstrip("/")

    if not any(proof <= entry.keys() for proof in _AZURE_PROOFS):
        raise _refusal(file, "has no client secret or certificate, and may not use this machine's identity")
    known = (*_AZURE_AUTHORITIES, host(os.environ.get("AZURE_AUTHORITY_HOST", "")))
    if "authorityHost" in entry and host(entry["authorityHost"]) not in known:
        raise _refusal(file, "names an authorityHost that is neither Microsoft's nor AZURE_AUTHORITY_HOST")
    return entry


def _refusal(file: KeyFile, why: str) -> KeyMissError:
    return KeyMissError(
        f"{file.origin} is not used: it {why}", "if you trust it, pass it with --keys", Cause.NOT_ALLOWED
    )
