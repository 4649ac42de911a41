"""What Flux's `kubeConfig` names: a kubeconfig in a Secret, or a ConfigMap for workload identity."""

import re
from collections.abc import Mapping
from typing import Any

from keyhaul.dialects.logins.clouds import aws, azure
from keyhaul.dialects.logins.login import SUPPLY_IT, Cloud, ClusterLoginError, Fields, Login, Plugin
from keyhaul.errors import KeyhaulError
from keyhaul.model import dig
from keyhaul.yamlio.objects import load_yaml

_FILES = {
    "certificate-authority": "certificate-authority-data",
    "client-certificate": "client-certificate-data",
    "client-key": "client-key-data",
    "tokenFile": "token",
}
_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")


def kubeconfig_in(entries: Mapping[str, bytes], key: str) -> bytes:
    for name in [key] if key else ["value", "value.yaml"]:
        if name in entries:
            return entries[name]
    raise ClusterLoginError(
        f"it has no key {key or 'value or value.yaml'}",
        hint="name the key of the kubeconfig in kubeConfig.secretRef.key",
    )


def from_kubeconfig(data: bytes) -> Login:
    config = Fields(_document(data), "the kubeconfig")
    contexts = _named(config, "context")
    chosen = config.get("current-context")
    if chosen in (None, "") and len(contexts) != 1:
        raise ClusterLoginError(f"the kubeconfig has {len(contexts)} contexts, and no current-context")
    context = _entry(contexts, next(iter(contexts)) if chosen in (None, "") else chosen, "context")
    cluster = _entry(_named(config, "cluster"), context.get("cluster"), "cluster")
    user = Fields(None, "")
    if context.get("user") not in (None, ""):
        user = _entry(_named(config, "user"), context.get("user"), "user")
    _refuse_what_is_local(cluster, user)
    server, plugin = cluster.server("server"), _plugin(user, cluster)
    if server.startswith("http://"):  # as in kubectl and Flux, no login is sent in the clear
        user = Fields(None, "")
    return Login(
        server,
        cluster.data("certificate-authority-data"),
        cluster.text("tls-server-name"),
        cluster.flag("insecure-skip-tls-verify"),
        cluster.text("proxy-url"),
        user.text("token").strip(),
        user.text("username"),
        user.text("password"),
        user.data("client-certificate-data"),
        user.data("client-key-data"),
        plugin,
    )


def _document(data: bytes) -> Any:
    try:
        if data[:2] in (b"\xff\xfe", b"\xfe\xff"):  # as PowerShell saves it
            data = data.decode("utf-16").encode()
        documents = [each for each in load_yaml(data) if each is not None]
    except (KeyhaulError, ValueError) as error:
        line = getattr(error, "line", None)
        raise ClusterLoginError(
            "the kubeconfig is not valid YAML" + f", at its line {line}" * bool(line)
        ) from None
    if len(documents) != 1:
        raise ClusterLoginError(f"the kubeconfig has {len(documents)} YAML documents, and must have one")
    return documents[0]


def _named(config: Fields, section: str) -> dict[str, Any]:
    entries = config.items(f"{section}s")
    named = {_name(dig(each, "name")): dig(each, section) for each in entries}
    if len(named) < len(entries):
        raise ClusterLoginError(f"two of the kubeconfig's {section}s have the same name")
    return named


def _name(written: Any) -> str:
    return "" if written is None else str(written)


def _entry(named: dict[str, Any], name: Any, section: str) -> Fields:
    if _name(name) not in named:
        by = "current-context" if section == "context" else "its context"
        raise ClusterLoginError(f"the kubeconfig lacks the {section} that {by} names")
    return Fields(named[_name(name)], f"the kubeconfig's {section}")


def _refuse_what_is_local(cluster: Fields, user: Fields) -> None:
    for path, inline in _FILES.items():
        if cluster.get(path) or user.get(path):
            raise ClusterLoginError(
                f"the kubeconfig's {path} names a local file, which only the operator's own kubeconfig may",
                hint=f"give the content in {inline}, or {SUPPLY_IT}",
            )
    if user.get("auth-provider"):
        raise ClusterLoginError(
            "the kubeconfig has an auth-provider, which may name a program",
            hint=f"give a token or a client certificate, or {SUPPLY_IT}",
        )
    if name := next(filter(user.get, _IMPERSONATION), None):
        raise ClusterLoginError(
            f"the kubeconfig impersonates someone with `{name}`, which Flux ignores",
            hint="remove it, and name an account in the unit's serviceAccountName",
        )


def _plugin(user: Fields, cluster: Fields) -> Plugin | None:
    if user.get("exec") is None:
        return None
    plugin = user.part("exec")
    env = [Fields(each, "an entry of its env") for each in plugin.items("env")]
    extensions = [dig(each, "name") for each in cluster.items("extensions")]
    return Plugin(
        [plugin.text("command"), *plugin.texts("args")],
        {each.text("name"): each.text("value") for each in env},
        plugin.text("apiVersion"),
        plugin.flag("provideClusterInfo"),
        "client.authentication.k8s.io/exec" in extensions,
    )


def from_config_map(entries: Mapping[str, bytes]) -> Login:
    data = Fields({name: each.decode(errors="replace").strip() for name, each in entries.items()}, "its data")
    provider = data.text("provider")
    if provider == "generic" or data.text("serviceAccountName"):
        raise ClusterLoginError(
            "it asks for a token of a ServiceAccount, which keyhaul sends to no other cluster",
            hint=f"use the provider aws, gcp or azure with no serviceAccountName, or {SUPPLY_IT}",
        )
    if provider not in ("aws", "gcp", "azure"):
        raise ClusterLoginError("its provider is none of aws, azure, gcp and generic")
    # The DNS endpoint of GKE has a certificate that anyone trusts.
    if not data.text("address") or not (data.text("ca.crt") or provider == "gcp"):
        raise ClusterLoginError(
            "it lacks address or ca.crt, and keyhaul does not ask the cloud for them",
            hint=f"add both, or {SUPPLY_IT}",
        )
    cloud = azure() if provider == "azure" else Cloud(provider)
    if provider == "aws":
        if not (arn := re.fullmatch(r"arn:aws[\w-]*:eks:([^:]+):\d+:cluster/(.+)", data.text("cluster"))):
            raise ClusterLoginError("its cluster is not the ARN of an EKS cluster")
        cloud = aws(arn[2], arn[1])
    return Login(data.server("address"), data.text("ca.crt").encode(), own=cloud)
