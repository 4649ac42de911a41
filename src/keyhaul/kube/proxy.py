"""Chooses the proxy for the API server by Go's rules, under which NO_PROXY may hold networks."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from keyhaul.kube.config import ClusterConfig


def proxy_for(config: ClusterConfig) -> str | None:
    if configured := config.cluster.get("proxy-url"):
        return str(configured)
    server, proxies = urlsplit(config.server), getproxies_environment()
    proxy = proxies.get(server.scheme)
    if not proxy or server.hostname == "localhost" or proxy_bypass_environment(server.netloc, proxies):
        return None
    for network in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ipaddress.ip_address(server.hostname or "") in ipaddress.ip_network(
                network.strip(), strict=False
            ):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
