"""The Git host that a generator names: the root of its API, and the login from the set's own namespace."""

from typing import TypeVar
from urllib.parse import urlsplit

from keyhaul.build.schema import Spec
from keyhaul.dialects.argo.installation import (
    PARAMETERS,
    SECRET_TYPE,
    config_of,
    namespace_of,
    require_cleared,
)
from keyhaul.dialects.argo.sets.run import Run, Surroundings
from keyhaul.errors import InputError, SourceError
from keyhaul.model import SECRET, ObjectId, dig
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.github_app import GitHubApp
from keyhaul.source.inputs.polled import Item, PolledList
from keyhaul.source.remote import Use

T = TypeVar("T", bound=Item)

_SETTING = "applicationsetcontroller."
_USUAL = {
    "github": "https://api.github.com",
    "gitlab": "https://gitlab.com",
    "bitbucket": "https://api.bitbucket.org/2.0",
    "azuredevops": "https://dev.azure.com",
}
_ENDINGS = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1", "bitbucketServer": "/rest"}


class _SecretKey(Spec, frozen=True):
    secret_name: str
    key: str


class _ConfigMapKey(Spec, frozen=True):
    config_map_name: str
    key: str


class _BasicAuth(Spec, frozen=True):
    username: str
    password_ref: _SecretKey


class _BearerToken(Spec, frozen=True):
    token_ref: _SecretKey


class Host(Spec, frozen=True):
    api: str = ""
    insecure: bool = False
    token_ref: _SecretKey | None = None
    app_secret_name: str = ""
    basic_auth: _BasicAuth | None = None
    bearer_token: _BearerToken | None = None
    ca_ref: _ConfigMapKey | None = None


def reach(run: Run, kind: str, host: Host, where: str) -> tuple[Server, GitHubApp | None]:
    around = run.around
    settings = config_of(around.context, PARAMETERS)
    if settings.get(_SETTING + "enable.scm.providers", "").lower() == "false":
        raise InputError(f"{_SETTING}enable.scm.providers in {PARAMETERS} turns it off", key_path=(where,))
    allowed = [each.strip() for each in settings.get(_SETTING + "allowed.scm.providers", "").split(",")]
    if host.api and any(allowed) and host.api not in allowed:
        raise InputError(
            f"{_SETTING}allowed.scm.providers in {PARAMETERS} does not have it", key_path=(where, "api")
        )
    root = _root(kind, host.api, where)
    around.context.require_network(f"what {Server(root)} lists")
    require_cleared(around.context, around.project)
    is_strict = settings.get(_SETTING + "enable.tokenref.strict.mode", "").lower() == "true"

    def secret(reference: _SecretKey) -> str:
        object_id = ObjectId(*SECRET, around.namespace, reference.secret_name)
        value = _entry(around, object_id, reference.key)
        if is_strict:
            _require_type(around, object_id, "scm-creds")
        return value.decode(errors="replace").strip()

    app, login, authority = None, None, None
    if host.app_secret_name and kind == "github":
        app = _app(around, host.app_secret_name)
    elif host.bearer_token:
        login = f"Bearer {secret(host.bearer_token.token_ref)}"
    elif host.basic_auth:
        login = basic(host.basic_auth.username, secret(host.basic_auth.password_ref))
    elif host.token_ref and (token := secret(host.token_ref)):
        login = {"gitea": f"token {token}", "azuredevops": basic("", token)}.get(kind, f"Bearer {token}")
    if host.ca_ref:
        holder = ObjectId("", "ConfigMap", around.namespace, host.ca_ref.config_map_name)
        authority = _entry(around, holder, host.ca_ref.key)
    return Server(root, login, authority=authority, is_unverified=host.insecure), app


def listed(run: Run, remote: PolledList[T], subject: str, seconds: int) -> tuple[T, ...]:
    def fetch() -> tuple[T, ...]:
        use = Use(f"{remote.server}{subject}", seconds if seconds > 0 else None)
        try:
            return run.around.context.fetch(remote, use)
        except SourceError as error:
            error.message = f"its generator failed, so nothing is removed: {error.message}"
            raise

    return run.fetch(remote, fetch)


def _root(kind: str, written: str, where: str) -> str:
    root = (written or _USUAL.get(kind, "")).rstrip("/")
    try:
        parts = urlsplit(root)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise InputError("it must be an HTTP(S) URL", key_path=(where, "api"))
    is_api = kind == "github" and (parts.hostname.startswith("api.") or ".api." in parts.hostname)
    ending = "" if is_api else _ENDINGS.get(kind, "")
    return root.removesuffix(ending) + ending


def _entry(around: Surroundings, object_id: ObjectId, key: str) -> bytes:
    if (data := around.lookup.data(object_id)) is None:
        raise around.lookup.missing(object_id)
    if key not in data:
        raise InputError(f"{object_id} has no key {key}")
    return data[key]


def _require_type(around: Surroundings, secret: ObjectId, wanted: str) -> None:
    if dig(around.lookup.find(secret), "metadata", "labels", SECRET_TYPE) != wanted:
        raise InputError(f"{secret} needs the label {SECRET_TYPE}: {wanted}")


def _app(around: Surroundings, name: str) -> GitHubApp:
    """Its token would go to a server that the set chooses, so a set elsewhere does not get it."""
    secret = ObjectId(*SECRET, namespace_of(around.context), name)
    if around.namespace != secret.namespace:
        raise InputError(f"only a set in {secret.namespace} may use appSecretName", hint="use tokenRef")
    if (data := around.lookup.data(secret)) is None:
        raise around.lookup.missing(secret)
    _require_type(around, secret, "repo-creds")
    return GitHubApp.from_secret(data)
