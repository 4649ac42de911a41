"""Argo CD's cluster Secret."""

import json

from keyhaul.dialects.logins.clouds import aws
from keyhaul.dialects.logins.login import Cloud, ClusterLoginError, Fields, Login, Plugin


def from_cluster_secret(server: bytes, data: bytes) -> Login:
    try:
        config = Fields(json.loads(data), "its config", in_any_case=True)
    except (ValueError, RecursionError):
        raise ClusterLoginError("its config is not valid JSON") from None
    address = Fields({"server": server.decode(errors="replace")}, "its data").server("server")
    tls, own = config.part("tlsClientConfig"), _own(config)
    if tls.flag("insecure") and tls.data("caData"):
        raise ClusterLoginError("its tlsClientConfig has both insecure and caData", hint="remove insecure")
    user = Fields(None, "") if own else config  # Argo CD then ignores them
    return Login(
        address,
        tls.data("caData"),
        tls.text("serverName"),
        tls.flag("insecure"),
        config.text("proxyUrl"),
        user.text("bearerToken").strip(),
        user.text("username"),
        user.text("password"),
        tls.data("certData"),
        tls.data("keyData"),
        own,
    )


def _own(config: Fields) -> Plugin | Cloud | None:
    if config.get("awsAuthConfig") is not None:
        eks = config.part("awsAuthConfig")
        return aws(eks.text("clusterName"), "", eks.text("roleARN"), eks.text("profile"))
    if config.get("execProviderConfig") is None:
        return None
    plugin = config.part("execProviderConfig")
    env = Fields(plugin.get("env"), "its env")
    return Plugin(
        [plugin.text("command"), *plugin.texts("args")],
        {name: Fields({"env": env.get(name)}, "").text("env") for name in plugin.get("env") or ()},
        plugin.text("apiVersion"),
        plugin.flag("provideClusterInfo"),
        plugin.get("config") is not None,
    )
