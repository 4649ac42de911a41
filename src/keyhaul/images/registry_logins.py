"""How an image's registry is reached, and what the image is called there."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.sources.logins import with_own_identity
from keyhaul.errors import InputError
from keyhaul.model import ObjectId, dig
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.proxy import Proxy
from keyhaul.source.pull_secret import DockerLogin, docker_login
from keyhaul.source.registry import OwnIdentity

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")
_PART = r"[a-z0-9][a-z0-9._-]*"
_NAME = re.compile(rf"{_PART}(?::\d{{1,5}})?(?:/{_PART})+")
_PEM = (("ca.crt", "caFile"), ("tls.crt", "certFile"), ("tls.key", "keyFile"))


def canonical_name(name: str) -> str:
    """With its registry: nginx is docker.io/library/nginx. It takes any text, for comparing names."""
    host, slash, path = name.partition("/")
    if not slash or not ("." in host or ":" in host or host == "localhost"):
        host, path = _DOCKER_HUB[0], name
    if host.lower() in _DOCKER_HUB:
        host, path = _DOCKER_HUB[0], path if "/" in path else f"library/{path}"
    return f"{host.lower()}/{path}"


def registry_of(name: str) -> str:
    return canonical_name(name).partition("/")[0]


def is_valid_name(name: str) -> bool:
    return bool(_NAME.fullmatch(canonical_name(name)))


@dataclass(frozen=True, repr=False)
class RegistryLogin:
    docker_configs: tuple[bytes, ...] = ()
    """Each a .dockerconfigjson. The first with an entry for the image counts."""
    username: str = ""
    password: str = ""
    authority: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = None
    proxy: Proxy | None = None
    is_plain_http: bool = False
    """HTTP is used if the registry does not answer to HTTPS."""
    is_unverified: bool = False
    """Any certificate is accepted."""
    lent: tuple[str, OwnIdentity] | None = None
    """keyhaul's cloud identity, and the one registry that gets it. Only `with_provider` sets it."""

    def with_pull_secrets(
        self, lookup: Lookup, namespace: str, names: Iterable[str], *, are_optional: bool = False
    ) -> Self:
        """For secretRef or imagePullSecrets. A pod's are optional: the kubelet passes over a missing one."""
        configs = []
        for name in names:
            secret = ObjectId("", "Secret", namespace, name)
            entries = (lookup.data(secret) or {}) if are_optional else _entries(lookup, secret)
            if config := entries.get(".dockerconfigjson"):
                configs.append(config)
            elif config := entries.get(".dockercfg"):
                configs.append(b'{"auths":%s}' % config)
            elif "username" in entries and "password" in entries and not are_optional:
                raise InputError(
                    f"{secret} has a username and password, and does not say for which registry",
                    hint="make it with kubectl create secret docker-registry",
                )
            elif not are_optional and not any(key in entries for pair in _PEM for key in pair):
                raise InputError(
                    f"{secret} has no .dockerconfigjson",
                    hint="make it with kubectl create secret docker-registry",
                )
        return replace(self, docker_configs=(*self.docker_configs, *configs))

    def with_account(self, lookup: Lookup, namespace: str, name: str, *, is_optional: bool = False) -> Self:
        """Adds a ServiceAccount's imagePullSecrets."""
        account = ObjectId("", "ServiceAccount", namespace, name)
        if (body := lookup.find(account)) is None and not is_optional:
            raise lookup.missing(account)
        return self.with_pull_secrets(lookup, namespace, _pull_secrets(body), are_optional=is_optional)

    def with_pod(self, lookup: Lookup, namespace: str, pod_spec: object) -> Self:
        """Adds a pod's imagePullSecrets, and then those of its account."""
        login = self.with_pull_secrets(lookup, namespace, _pull_secrets(pod_spec), are_optional=True)
        account = dig(pod_spec, "serviceAccountName") or dig(pod_spec, "serviceAccount") or "default"
        return login.with_account(lookup, namespace, str(account), is_optional=True)

    def with_certificates(self, lookup: Lookup, namespace: str, name: str) -> Self:
        """For certSecretRef."""
        entries = _entries(lookup, secret := ObjectId("", "Secret", namespace, name))
        authority, certificate, key = (entries.get(new) or entries.get(old) for new, old in _PEM)
        if bool(certificate) != bool(key) or not (authority or certificate):
            raise InputError(f"{secret} must have ca.crt, or tls.crt with tls.key, or all three")
        return replace(self, authority=authority, certificate=certificate, key=key)

    def with_proxy(self, lookup: Lookup, namespace: str, name: str) -> Self:
        """For proxySecretRef."""
        return replace(
            self, proxy=Proxy.from_secret(_entries(lookup, ObjectId("", "Secret", namespace, name)))
        )

    def with_provider(self, context: Context, image: str, provider: str, by: str, account: str = "") -> Self:
        """Lends keyhaul's cloud identity to the object `by`, whose serviceAccountName is `account`."""
        if provider in ("", "generic"):
            return self
        identity = with_own_identity(context, self._bare(image), provider, by, account).identity
        assert identity
        return replace(self, lent=(registry_of(image), identity))

    def server(self, image: str) -> Server:
        """With what this image's registry is to get."""
        server = self._bare(image)
        if self.lent:
            if (
                self.lent[0] != registry_of(image)
                or server.insecure
                or server.is_unverified
                or server.authority
            ):
                raise InputError(
                    f"keyhaul's cloud identity goes only to {self.lent[0]}, and only over trusted TLS",
                    hint="remove insecure and the ca.crt of certSecretRef, or give a login in secretRef",
                )
            return replace(server, identity=self.lent[1])
        if self.username or self.password:
            return replace(server, login=basic(self.username, self.password))
        logins = (docker_login(each, canonical_name(image), by_path=True) for each in self.docker_configs)
        login = next(filter(any, logins), DockerLogin())
        return replace(server, login=login.header, identity_token=login.identity_token)

    def _bare(self, image: str) -> Server:
        return Server(
            f"oci://{registry_of(image)}",
            insecure=self.is_plain_http,
            authority=self.authority,
            certificate=self.certificate,
            key=self.key,
            is_unverified=self.is_unverified,
            proxy=self.proxy,
        )


def _entries(lookup: Lookup, secret: ObjectId) -> dict[str, bytes]:
    if (entries := lookup.data(secret)) is None:
        raise lookup.missing(secret)
    return entries


def _pull_secrets(holder: object) -> list[str]:
    listed = dig(holder, "imagePullSecrets")
    return [str(name) for each in listed if (name := dig(each, "name"))] if isinstance(listed, list) else []
