"""What proves who we are to the API server, renewed before it expires."""

import asyncio
import base64
import json
import math
import ssl
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from keyhaul.activity import doing
from keyhaul.errors import SetupError
from keyhaul.kube.config import ClusterConfig, pem, read_file
from keyhaul.model import Object, dig
from keyhaul.programs.process import run
from keyhaul.programs.threads import in_background
from keyhaul.programs.tls import tls_context

PLUGIN_SECONDS = 60.0
_TOKEN_FILE_SECONDS = 60
_RENEW_EARLY_SECONDS = 10
_IMPERSONATION = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid", "as-groups": "Impersonate-Group"}


@dataclass(frozen=True, repr=False)
class Credential:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    renew_at: float


class Credentials:
    """Shared with the thread that renews the Lease, so it belongs to no event loop."""

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._current: Credential | None = None
        self._contexts: dict[tuple[bytes | None, bytes | None], ssl.SSLContext] = {}
        self._loading: Future[Credential] | None = None
        self._lock = threading.Lock()

    @property
    def renewable(self) -> bool:
        config = self._config
        return bool(config.mint or config.user.get("exec") or config.user.get("tokenFile"))

    def use(self, config: ClusterConfig) -> None:
        """For a new login to the same server."""
        self._config, self._current, self._loading = config, None, None

    async def get(self, *, cannot_wait: bool = False) -> Credential:
        """Who `cannot_wait` for a slow plugin goes on with the old one, until the server refuses that."""
        current = self._current
        if current and time.time() < current.renew_at:
            return current
        with self._lock:
            if self._loading is None or self._loading.done():
                self._loading = in_background(self._renew)
            loading = self._loading
        if current and cannot_wait:
            return current
        return await asyncio.wrap_future(loading)

    def _renew(self) -> Credential:
        self._current = credential = self._load()
        return credential

    def refused(self, credential: Credential) -> None:
        if self._current is credential:
            self._current = None

    def _load(self) -> Credential:
        user = self._config.user
        token, renew_at = user.get("token"), math.inf
        certificate, key = pem(user, "client-certificate"), pem(user, "client-key")
        if self._config.mint:
            with doing("waiting for a token from the cloud"):
                token, seconds = self._config.mint()
            renew_at = time.time() + seconds - _RENEW_EARLY_SECONDS
        elif user.get("tokenFile"):
            token = read_file(Path(user["tokenFile"])).decode(errors="replace")
            renew_at = time.time() + _TOKEN_FILE_SECONDS
        elif user.get("exec") and not (token or certificate or user.get("username")):  # as in kubectl
            status, renew_at = self._run_plugin(user["exec"])
            token = status.get("token")
            if status.get("clientCertificateData"):
                certificate = str(status["clientCertificateData"]).encode()
                key = str(status.get("clientKeyData")).encode()
        elif user.get("auth-provider"):
            raise SetupError("the kubeconfig's auth-provider is not supported", hint="use an exec plugin")
        if (certificate, key) not in self._contexts:  # connections are pooled by context
            self._contexts = {(certificate, key): _tls_context(self._config.cluster, certificate, key)}
        return Credential(_headers(user, token), self._contexts[certificate, key], renew_at)

    def _run_plugin(self, plugin: Object) -> tuple[Object, float]:
        command = [str(word) for word in (plugin.get("command"), *(plugin.get("args") or ()))]
        spec: Object = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(self._config)
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = {str(dig(each, "name")): str(dig(each, "value")) for each in plugin.get("env") or ()}
        with doing(f"waiting for the credential plugin {command[0]}"):
            try:
                env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
                finished = run(command, seconds=PLUGIN_SECONDS, env=env, urgent=True)
            except SetupError as error:
                raise SetupError(error.message, hint=plugin.get("installHint") or error.hint) from None
        if finished.status != 0:
            raise SetupError(
                f"the credential plugin {command[0]} exited with status {finished.status}",
                details=finished.complaint,
                hint="keyhaul gives a plugin no terminal, so give it credentials that need no prompt; "
                "on a workstation, a kubectl command can log in first",
            )
        try:
            status: Object = json.loads(finished.stdout)["status"]
            if expiry := status.get("expirationTimestamp"):
                return status, datetime.fromisoformat(expiry).timestamp() - _RENEW_EARLY_SECONDS
            return status, math.inf
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SetupError(f"the credential plugin {command[0]} printed no ExecCredential") from None


def _cluster_info(config: ClusterConfig) -> Object:
    cluster = config.cluster
    info: Object = {
        name: cluster[name]
        for name in ("tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        if name in cluster
    }
    if authority := pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions") or ():
        if dig(extension, "name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return {"server": config.server, **info}


def _headers(user: Object, token: object) -> list[tuple[str, str]]:
    headers = []
    if token:
        headers.append(("Authorization", f"Bearer {str(token).strip()}"))
    elif user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        headers.append(("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"))
    given = {header: user.get(name) for name, header in _IMPERSONATION.items()}
    extra = user.get("as-user-extra") or {}
    given |= {f"Impersonate-Extra-{quote(str(name), safe='')}": each for name, each in extra.items()}
    for header, values in given.items():
        listed = values if isinstance(values, list) else [values]
        headers += [(header, str(value)) for value in listed if value]
    if not all(value.isprintable() for _, value in headers):
        raise SetupError("a token or a user name for the cluster holds a line break or a control character")
    return headers


def _tls_context(cluster: Object, certificate: bytes | None, key: bytes | None) -> ssl.SSLContext:
    verify = not cluster.get("insecure-skip-tls-verify")
    return tls_context(pem(cluster, "certificate-authority"), certificate, key, verify=verify)
