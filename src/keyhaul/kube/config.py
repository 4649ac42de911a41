"""Finds the cluster and the user, as kubectl does: in kubeconfig files, or else in the pod."""

import base64
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from keyhaul.errors import SetupError, located
from keyhaul.model import Object, dig
from keyhaul.yamlio.objects import load_yaml

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class ClusterConfig:
    """`cluster` and `user` have the fields of a kubeconfig, with paths made absolute."""

    cluster: Object = field(repr=False)
    """The address of its proxy may hold a password."""
    user: Object = field(repr=False)
    namespace: str = "default"
    context: str | None = None
    mint: Callable[[], tuple[str, float]] | None = field(default=None, repr=False, compare=False)
    """Gives a token and its lifetime, where keyhaul does a plugin's work itself. `user` says whose it is."""
    is_secret: bool = field(default=False, compare=False)
    """It is from a Secret, so not even its address is shown."""

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"

    @property
    def is_of_this_pod(self) -> bool:
        return self.context is None and self.user.get("tokenFile") == str(SERVICE_ACCOUNT / "token")

    def as_kubeconfig(self) -> Object:
        context = {"cluster": "cluster", "user": "user", "namespace": self.namespace}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "keyhaul",
            "clusters": [{"name": "cluster", "cluster": self.cluster}],
            "users": [{"name": "user", "user": self.user}],
            "contexts": [{"name": "keyhaul", "context": context}],
        }


def load_config(kubeconfig: Path | None = None, context: str | None = None) -> ClusterConfig:
    if paths := _files(kubeconfig):
        return _from_files(paths, context)
    if (host := os.environ.get("KUBERNETES_SERVICE_HOST")) and not context:
        return _in_cluster(host)
    raise SetupError(
        f"no cluster is configured: there is no {' or '.join(map(str, _candidates()))}",
        hint="pass --kubeconfig, or start a local API server with `keyhaul sandbox`",
    )


def is_configured(kubeconfig: Path | None = None) -> bool:
    """Whether there is a kubeconfig file to read."""
    return bool(_files(kubeconfig))


def context_names(kubeconfig: Path | None = None) -> list[str]:
    names = set()
    for path in _files(kubeconfig):
        entries = dig(next(iter(load_yaml(read_file(path))), None), "contexts")
        for entry in entries if isinstance(entries, list) else ():
            if (name := dig(entry, "name")) is not None:
                names.add(str(name))
    return sorted(names)


def _candidates() -> list[Path]:
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    return listed or [Path.home() / ".kube/config"]


def _files(kubeconfig: Path | None) -> list[Path]:
    # Path.exists raises for a folder that may not be entered, such as /root in a pod.
    return [kubeconfig] if kubeconfig else [path for path in _candidates() if os.path.exists(path)]  # noqa: PTH110


def pem(section: Object, name: str) -> bytes | None:
    """A certificate or key, given inline or as a file."""
    if inline := section.get(f"{name}-data"):
        try:
            return base64.b64decode(str(inline))
        except ValueError:
            raise SetupError(f"the kubeconfig's {name}-data is not base64") from None
    return read_file(Path(section[name])) if section.get(name) else None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read the file: {error.strerror}", file=str(path)) from None


def _in_cluster(host: str) -> ClusterConfig:
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ClusterConfig(
        {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(SERVICE_ACCOUNT / "token")},
        read_file(SERVICE_ACCOUNT / "namespace").decode().strip(),
    )


def _from_files(paths: list[Path], context_name: str | None) -> ClusterConfig:
    """The first file to give a name wins."""
    named: dict[tuple[str, str], Object] = {}
    for path in paths:
        with located(str(path)):
            document = next(iter(load_yaml(read_file(path))), None)
        context_name = context_name or dig(document, "current-context")
        for section in ("cluster", "user", "context"):
            entries = dig(document, f"{section}s")
            for entry in entries if isinstance(entries, list) else ():
                named.setdefault((section, str(dig(entry, "name"))), _anchored(dig(entry, section), path))

    def find(section: str, name: Any) -> Object:
        if (section, str(name)) not in named:
            known = ", ".join(name for kind, name in named if kind == section) or "none"
            missing = f"no {section} named {name}" if name else f"no {section} is chosen"
            hint = f"its {section}s are: {known}" + "; choose one with --context" * (section == "context")
            raise SetupError(missing, file=os.pathsep.join(map(str, paths)), hint=hint)
        return named[section, str(name)]

    context = find("context", context_name)
    cluster = find("cluster", context.get("cluster"))
    if not cluster.get("server"):
        raise SetupError(f"the kubeconfig's cluster {context['cluster']} has no server")
    _check_cluster(cluster)
    user = find("user", context["user"]) if context.get("user") else {}
    return ClusterConfig(cluster, user, str(context.get("namespace") or "default"), str(context_name))


def _check_cluster(cluster: Object) -> None:
    """Never quotes an address, which may hold a password."""
    if not isinstance(cluster.get("insecure-skip-tls-verify"), bool | None):
        raise SetupError("the kubeconfig's insecure-skip-tls-verify must be true or false, without quotes")
    try:
        server, proxy = (
            urlsplit(ClusterConfig(cluster, {}).server),
            urlsplit(str(cluster.get("proxy-url") or "")),
        )
        is_valid = (
            server.hostname and server.port != 0 and (proxy.port or not proxy.scheme.startswith("socks"))
        )
    except ValueError:
        is_valid = False
    if not is_valid or server.username:
        raise SetupError(
            "the kubeconfig's server or proxy-url is not a valid address",
            hint="write it as SCHEME://HOST:PORT; a login for the server belongs under users",
        )


def _anchored(found: Any, file: Path) -> Object:
    """Relative paths start at the file that holds them."""
    section = dict(found) if isinstance(found, dict) else {}
    folder = file.absolute().parent
    section |= {name: str(folder / str(section[name])) for name in _PATH_FIELDS if section.get(name)}
    if "/" in str(dig(section, "exec", "command")):
        section["exec"] = {**section["exec"], "command": str(folder / section["exec"]["command"])}
    return section
