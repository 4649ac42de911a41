"""How the agent logs in to Git. docs/trust.md gives the stored key's form, which every release must open."""

import base64
import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from keyhaul.agent import log
from keyhaul.agent.settings import AgentSettings, IdentitySettings
from keyhaul.errors import InputError, KeyhaulError, SetupError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import NAMESPACES, SECRETS
from keyhaul.model import Object, dig
from keyhaul.programs.threads import in_thread
from keyhaul.source.login import Login
from keyhaul.source.mounted import read_mounted
from keyhaul.source.url import GitUrl, looks_like_url

_ENTRIES = (
    *("username", "password", "bearerToken", "identity", "known_hosts"),
    *("ca.crt", "caFile", "tls.crt", "tls.key", "githubAppPrivateKey"),
)
_WRITE_ATTEMPTS = 5

_public_key: str | None = None
_warned: set[str] = set()


def public_key() -> str | None:
    """The last one seen."""
    return _public_key


def fingerprint(public: str) -> str:
    """As `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(public.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


async def git_login(client: Client, settings: AgentSettings) -> Login | None:
    """Everything is read again, so that a rotation needs no restart."""
    where = settings.identity
    url = GitUrl(settings.source) if looks_like_url(settings.source) else None
    is_ssh = url is not None and url.scheme == "ssh"
    has_own_ssh = bool(os.environ.get("GIT_SSH_COMMAND") or os.environ.get("GIT_SSH"))
    login = _mounted_login(where.credentials) if where.credentials else Login()
    try:
        login = await _with_identity(client, where, login, may_make=not settings.sync.dry_run)
    except KeyhaulError as error:
        if is_ssh and not has_own_ssh:
            raise
        _warn_once("going on without a deploy key", str(error))
    if url and url.scheme in ("http", "https") and where.credentials:
        hint = f"check the username, password, bearerToken and ca.crt in {where.credentials}"
        refused = r"read Username|Authentication failed|error: 40[13]|certificate"
        return replace(login, identity=b"", hints=((refused, hint),))
    if not (url and is_ssh):
        return None
    if has_own_ssh:
        if where.known_hosts or where.credentials:
            _warn_once(
                "--known-hosts and --git-credentials have no effect", "GIT_SSH_COMMAND or GIT_SSH is set"
            )
        return None
    # The line break keeps an empty file from standing for the usual files.
    known_hosts = read_mounted(where.known_hosts) + b"\n" if where.known_hosts else login.known_hosts
    return replace(login, known_hosts=known_hosts, uses_own_keys=True, hints=_ssh_hints(url, settings, login))


async def stored_public_key(client: Client, where: IdentitySettings) -> str:
    """Makes no key."""
    identity = _identity_in(await client.get(SECRETS, where.secret_namespace, where.secret_name), where)
    if not identity:
        raise SetupError(
            f"there is no deploy key in {_secret_name(where)}",
            hint="`keyhaul run` makes one when it first starts; for fluxd's, give -n and --k8s-secret-name",
        )
    return _public_half(identity, b"", _secret_name(where))


async def _with_identity(client: Client, where: IdentitySettings, login: Login, *, may_make: bool) -> Login:
    global _public_key
    identity, place = login.identity, str(where.credentials)
    # fluxd mounts its Secret for root alone. The API server has the same key.
    if not identity and where.mount and os.access(where.mount / where.data_key, os.R_OK):
        identity, place = read_mounted(where.mount / where.data_key).strip(), str(where.mount)
    if not identity:
        identity, place = await _kept_identity(client, where, may_make=may_make), _secret_name(where)
    if identity:
        public = await in_thread(lambda: _public_half(identity, login.password, place))
        if public != _public_key:
            _public_key = public
            log.info("deploy key", public_key=public, fingerprint=fingerprint(public), kept_in=place)
    return replace(login, identity=identity)


async def _kept_identity(client: Client, where: IdentitySettings, *, may_make: bool) -> bytes:
    """Each write is conditional, so of two agents one wins and the other reads its key."""
    for _ in range(_WRITE_ATTEMPTS):
        secret = await client.get(SECRETS, where.secret_namespace, where.secret_name)
        if (identity := _identity_in(secret, where)) or not may_make:
            return identity
        try:
            await _store_new_key(client, where, secret)
        except ApiError as error:
            if error.status != 409:
                raise error.at(None, subject=f"cannot keep a deploy key in {_secret_name(where)}") from None
    raise SetupError(f"something keeps removing the deploy key from {_secret_name(where)}")


async def _store_new_key(client: Client, where: IdentitySettings, secret: Object | None) -> None:
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private = Ed25519PrivateKey.generate().private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
    )
    public = f"{Login(identity=private).public_key()}\n".encode()
    data = {
        where.data_key: base64.b64encode(private).decode(),
        f"{where.data_key}.pub": base64.b64encode(public).decode(),
    }
    namespace, name = where.secret_namespace, where.secret_name
    if secret:
        unchanged = {"resourceVersion": secret["metadata"]["resourceVersion"]}
        await client.merge(SECRETS, namespace, name, {"metadata": unchanged, "data": data})
        return
    try:
        await client.create(SECRETS, {"metadata": {"name": name, "namespace": namespace}, "data": data})
    except ApiError as error:
        if error.missing_kind != "namespaces":
            raise
        await client.create(NAMESPACES, {"metadata": {"name": namespace}})  # the next attempt writes the key


def _identity_in(secret: Object | None, where: IdentitySettings) -> bytes:
    return base64.b64decode(dig(secret, "data", where.data_key) or "").strip()


@lru_cache(maxsize=1)  # loading an RSA key is slow
def _public_half(identity: bytes, passphrase: bytes, place: str) -> str:
    with suppress(InputError):
        return Login(identity=identity, password=passphrase).public_key()
    raise SetupError(
        f"the deploy key in {place} is not an SSH private key, or is locked by a passphrase",
        hint="replace it, or remove it to have a new one made",
    )


def _mounted_login(folder: Path) -> Login:
    entries = {name: data for name in _ENTRIES if (data := read_mounted(folder / name, optional=True))}
    if not entries:
        raise SetupError(
            "found no Git credentials in this folder",
            file=str(folder),
            hint="--git-credentials takes a mounted Secret with password, bearerToken, identity or ca.crt",
        )
    return Login.from_secret(entries)


def _ssh_hints(url: GitUrl, settings: AgentSettings, login: Login) -> tuple[tuple[str, str], ...]:
    where = settings.identity
    scan = f"ssh-keyscan {f'-p {url.port} ' if url.port else ''}{url.host}"
    mounted = where.credentials / "known_hosts" if where.credentials and login.known_hosts else None
    file = where.known_hosts or mounted or "a file that --known-hosts names"
    show = f"keyhaul identity -n {where.secret_namespace} --k8s-secret-name {where.secret_name}"
    if login.identity:
        no_access = (
            f"give the key {fingerprint(_public_key or '')} access to the repository; `{show}` prints it"
        )
    else:
        no_access = "a dry run makes no deploy key; load a key that the server accepts into ssh-agent"
    return (
        (
            "IDENTIFICATION HAS CHANGED",
            f"ask the server's owner why its host key changed, then update {file}",
        ),
        ("Host key verification failed", f"check the output of `{scan}`, and add it to {file}"),
        (r"Permission denied \(|Repository not found|marked as read only", no_access),
    )


def _secret_name(where: IdentitySettings) -> str:
    return f"the Secret {where.secret_namespace}/{where.secret_name}"


def _warn_once(event: str, reason: str) -> None:
    if event not in _warned:
        _warned.add(event)
        log.warning(event, reason=reason)
