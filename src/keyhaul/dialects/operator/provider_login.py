"""A provider's server, with the credentials of its own namespace's Secrets."""

from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.sources.logins import with_own_identity
from keyhaul.dialects.operator.provider_spec import Provider
from keyhaul.errors import InputError
from keyhaul.model import SECRET, ObjectId, dig
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.github_app import GitHubApp
from keyhaul.source.inputs.hosts import HOSTED
from keyhaul.source.inputs.listing import REGISTRIES, SERVICE, Query
from keyhaul.source.pull_secret import docker_login

_PEM = ("ca.crt", "tls.crt", "tls.key")


def query_of(context: Context, lookup: Lookup, provider: Provider) -> Query:
    spec, app = provider.spec, None
    tls = _secret(lookup, provider, spec.cert_secret_ref.name) if spec.cert_secret_ref else {}
    authority, certificate, key = map(tls.get, _PEM)
    if spec.cert_secret_ref and not (authority or (certificate and key)):
        raise InputError("the Secret of spec.certSecretRef has neither ca.crt nor tls.crt with tls.key")
    server = Server(spec.url, None, spec.insecure and not tls, authority, certificate, key)
    if (cloud := REGISTRIES.get(spec.type)) == "generic":
        server = _with_pull_secrets(lookup, provider, server)
    elif cloud:
        server = with_own_identity(context, server, cloud, "it", spec.service_account_name)
    elif spec.secret_ref:
        secret = _secret(lookup, provider, spec.secret_ref.name)
        if spec.type.startswith("GitHub") and "githubAppID" in secret:
            app = GitHubApp.from_secret(secret | {name: tls[name] for name in _PEM if name in tls})
        else:
            server = replace(server, login=_login(spec.type, secret))
    return Query(spec.type, server, provider.filters, app)


def _secret(lookup: Lookup, provider: Provider, name: str) -> dict[str, bytes]:
    secret = ObjectId(*SECRET, provider.id.namespace, name)
    if (data := lookup.data(secret)) is None:
        raise lookup.missing(secret)
    return data


def _with_pull_secrets(lookup: Lookup, provider: Provider, server: Server) -> Server:
    """The first that has a login for this registry counts."""
    spec = provider.spec
    names = [spec.secret_ref.name] if spec.secret_ref else []
    if spec.service_account_name:
        account_id = ObjectId("", "ServiceAccount", provider.id.namespace, spec.service_account_name)
        if (account := lookup.find(account_id)) is None:
            raise lookup.missing(account_id)
        if isinstance(listed := account.get("imagePullSecrets"), list):
            names += [str(dig(each, "name")) for each in listed]
    for name in names:
        if config := _secret(lookup, provider, name).get(".dockerconfigjson"):
            login, identity_token = docker_login(config, spec.url, by_path=True)
            if login or identity_token:
                return replace(server, login=login, identity_token=identity_token)
    return server


def _login(kind: str, secret: dict[str, bytes]) -> str | None:
    def entry(key: str) -> str:
        if key not in secret:
            raise InputError(f"the Secret of spec.secretRef has no {key}")
        return secret[key].decode(errors="replace").strip()

    if kind == SERVICE:
        return (
            f"Bearer {entry('token')}" if "token" in secret else basic(entry("username"), entry("password"))
        )
    scheme = "token" if HOSTED[kind][0] == "Gitea" else "Bearer"
    return f"{scheme} {entry('password')}" if entry("password") else None
