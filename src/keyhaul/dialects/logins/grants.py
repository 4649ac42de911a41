"""Whether a repository may have keyhaul log in as itself. It never chooses who receives that login."""

from keyhaul.build.fleet import LoginGrant
from keyhaul.dialects.logins.clouds import as_cloud, logged_in, provider_of
from keyhaul.dialects.logins.login import SUPPLY_IT, Cloud, ClusterLoginError, Login, Plugin
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import Object

_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


def granted(login: Login, own: Plugin | Cloud, grants: tuple[LoginGrant, ...]) -> ClusterConfig:
    here = [grant for grant in grants if grant.covers(login.server)]
    provider = own.provider if isinstance(own, Cloud) else provider_of(own)
    if isinstance(own, Plugin) and any(grant.allows(own.words, own.env) for grant in here):
        config = ClusterConfig(login.cluster(), {"exec": _exec(own)})
    elif any(grant.cloud == provider for grant in here):
        config = logged_in(login.cluster(), own if isinstance(own, Cloud) else as_cloud(own))
    elif provider:
        raise ClusterLoginError(
            f"it {'names a program (an exec plugin) that ' * isinstance(own, Plugin)}asks for "
            f"keyhaul's own {provider} identity, which is not allowed for its server",
            hint=f"allow that with --allow-cloud-login SERVER={provider}, or {SUPPLY_IT}",
        )
    else:
        raise ClusterLoginError(
            "it names a program (an exec plugin) that is not allowed for its server, "
            "or not with these arguments and variables",
            hint=f"allow it with --allow-exec-plugin 'SERVER=COMMAND ARGUMENT...', or {SUPPLY_IT}",
        )
    # A gateway that serves several clusters chooses among them by the TLS server name.
    if login.proxy or login.is_insecure or login.server_name:
        raise ClusterLoginError(
            "keyhaul's own identity goes only straight to the allowed server, over verified TLS",
            hint=f"remove the proxy, the TLS server name and the insecure setting, or {SUPPLY_IT}",
        )
    # As in kubectl, a login that is written out comes before a plugin.
    return ClusterConfig(login.cluster(), login.user()) if login.user() else config


def _exec(plugin: Plugin) -> Object:
    if plugin.api_version not in _API_VERSIONS:
        raise ClusterLoginError(f"the apiVersion of its plugin is not {' or '.join(_API_VERSIONS)}")
    if plugin.wants_cluster_info and plugin.has_config:
        raise ClusterLoginError(
            "it hands its plugin a configuration, which --allow-exec-plugin does not cover", hint=SUPPLY_IT
        )
    return {
        "apiVersion": plugin.api_version,
        "command": plugin.words[0],
        "args": plugin.words[1:],
        "env": [{"name": name, "value": value} for name, value in sorted(plugin.env.items())],
        "provideClusterInfo": plugin.wants_cluster_info,
    }
