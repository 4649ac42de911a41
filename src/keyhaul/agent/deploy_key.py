"""The SSH deploy key in its Secret. docs/inventory.md gives its form, which every release must open."""

import base64
import hashlib

from keyhaul.agent.settings import IdentitySettings
from keyhaul.errors import InputError, SetupError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import NAMESPACES, SECRETS
from keyhaul.model import Object, dig
from keyhaul.source.login import Login

_WRITE_ATTEMPTS = 5


async def stored_public_key(client: Client, where: IdentitySettings) -> str:
    if not (key := await stored_key(client, where, may_make=False)):
        raise SetupError(
            f"there is no deploy key in the Secret {where.secret}",
            hint="`keyhaul run` makes one when it first starts; "
            "for fluxd's, give --state-namespace and --k8s-secret-name",
        )
    return public_half(Login(identity=key), f"the Secret {where.secret}")


async def stored_key(client: Client, where: IdentitySettings, *, may_make: bool) -> bytes:
    """Each write is conditional, so of two agents one wins and the other reads its key."""
    for _ in range(_WRITE_ATTEMPTS):
        secret = await client.get(SECRETS, where.secret_namespace, where.secret_name)
        if (key := base64.b64decode(dig(secret, "data", where.data_key) or "").strip()) or not may_make:
            return key
        try:
            await _store_new_key(client, where, secret)
        except ApiError as error:
            if error.status != 409:
                raise error.at(
                    None, subject=f"cannot keep a deploy key in the Secret {where.secret}"
                ) from None
    raise SetupError(f"something keeps removing the deploy key from the Secret {where.secret}")


def public_half(login: Login, place: str) -> str:
    try:
        return login.public_key()
    except InputError:
        raise SetupError(
            f"the deploy key in {place} is not an SSH private key, or is locked by a passphrase",
            hint="replace it, or remove it to have a new one made",
        ) from None


def fingerprint(public: str) -> str:
    """As `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(public.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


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
