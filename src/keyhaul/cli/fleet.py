"""The options that say how other clusters are reached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keyhaul.build.fleet import LoginGrant, SuppliedCluster
from keyhaul.cli.options import dns_label, option, together


class _Lines(click.types.StringParamType):
    """Its values may hold spaces, so its variable has one on each line."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line.strip() for line in rv.splitlines() if line.strip()]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _remote_cluster(text: str) -> tuple[str, SuppliedCluster]:
    from keyhaul.dialects.logins.supplied import supply

    name, _, rest = text.partition("=")
    file, _, context = rest.partition("#")
    if not name or not file:
        raise ValueError("write NAME=KUBECONFIG or NAME=KUBECONFIG#CONTEXT")
    return name, supply(Path(file).expanduser(), context or None)


def _each_once(_: click.Context, __: click.Parameter, given: tuple[tuple[str, Any], ...]) -> Any:
    if len(dict(given)) < len(set(given)):
        raise click.BadParameter("two clusters have the same name")
    return given


fleet_options: Callable[[Any], Any] = together(
    option(
        "--remote-cluster",
        "remote_clusters",
        multiple=True,
        type=_Lines(_remote_cluster),
        callback=_each_once,
        metavar="NAME=KUBECONFIG[#CONTEXT]",
        help="Your own login at a cluster that the repository names. Repeatable.",
    ),
    option(
        "--allow-cloud-login",
        "cloud_logins",
        multiple=True,
        type=_Lines(LoginGrant.of_cloud),
        metavar="SERVER=CLOUD",
        help="Let a repository use keyhaul's aws, gcp or azure identity at that server. Repeatable.",
    ),
    option(
        "--allow-exec-plugin",
        "exec_plugins",
        multiple=True,
        type=_Lines(LoginGrant.of_plugin),
        metavar="SERVER=COMMAND",
        help="Let a repository's kubeconfig run that command line for that server. Repeatable.",
    ),
    option(
        "--share-clusters-with",
        multiple=True,
        type=dns_label,
        metavar="NAMESPACE",
        help="Let a tenant use the three options above. Repeatable.",
    ),
    option("--insecure-kubeconfig-tls", is_flag=True, help="Let a Flux kubeconfig switch off TLS checks."),
)
