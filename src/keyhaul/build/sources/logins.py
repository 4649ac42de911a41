"""How a Flux source logs in, and by which proxy it is reached."""

from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.sources.spec import SourceObject
from keyhaul.errors import InputError
from keyhaul.source.charts import Server
from keyhaul.source.login import Login
from keyhaul.source.proxy import Proxy


def proxy_of(lookup: Lookup, source: SourceObject) -> Proxy | None:
    reference = source.spec.proxy_secret_ref
    return Proxy.from_secret(source.secret(lookup, reference)) if reference else None


def git_login(lookup: Lookup, source: SourceObject) -> Login:
    if (
        source.spec.provider in ("aws", "azure")
        and source.spec.service_account_name
        and not source.spec.secret_ref
    ):
        raise _no_account(str(source.id), "give a login in secretRef")
    login = Login.from_secret(source.secret(lookup, source.spec.secret_ref), proxy_of(lookup, source))
    if source.spec.provider == "github" and not login.app:
        raise InputError(
            f"{source.id} has the provider github, and no Secret of a GitHub App",
            hint="name one with githubAppID and githubAppPrivateKey in secretRef, or remove the provider",
        )
    if source.spec.provider != "github" and login.app:
        raise InputError(
            f"the Secret of {source.id} is for a GitHub App", hint="set its spec.provider to github"
        )
    return login


def as_declared(context: Context, lookup: Lookup, source: SourceObject, server: Server) -> Server:
    """Adds to the login of its Secrets. As in Flux, a provider counts only where there is no secretRef."""
    spec = source.spec
    server = replace(server, proxy=proxy_of(lookup, source), passes_login=spec.pass_credentials)
    is_index = source.kind == "HelmRepository" and not spec.url.startswith("oci://")
    if spec.provider in ("", "generic") or spec.secret_ref or is_index:
        return server
    return with_own_identity(context, server, spec.provider, str(source.id), spec.service_account_name)


def with_own_identity(context: Context, server: Server, provider: str, by: str, account: str = "") -> Server:
    """Lends keyhaul's cloud identity to the object `by`, whose serviceAccountName is `account`."""
    from keyhaul.secrets.cloud_login import with_cloud_login

    if account:
        raise _no_account(
            by, "give a login in secretRef, or remove serviceAccountName to use keyhaul's own identity"
        )
    if (tenant := context.withheld_from) is not None:
        raise InputError(
            f"{by} has the provider {provider}, and keyhaul's cloud identity is not lent to a tenant",
            hint=f"give a login in secretRef, or grant the identity with --share-keys-with {tenant}",
        )
    return with_cloud_login(server, provider)


def _no_account(by: str, hint: str) -> InputError:
    return InputError(
        f"{by} logs in by spec.serviceAccountName, and keyhaul cannot take an account's cloud identity",
        hint=hint,
    )
