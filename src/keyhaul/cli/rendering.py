"""The options and steps that `render` and `sync` share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from keyhaul.build.context import RenderSettings
from keyhaul.build.fleet import ClusterRules, LoginGrant, SuppliedCluster
from keyhaul.build.lockdown import Rules
from keyhaul.build.opening import open_source
from keyhaul.build.path_options import ChartSetting, JsonnetVariable, PathOptions
from keyhaul.build.rendered import Rendered
from keyhaul.cli.fleet import fleet_options
from keyhaul.cli.options import (
    dns_label,
    duration,
    opener_for,
    option,
    together,
)
from keyhaul.memo import Memo
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

Render = Callable[[str, ClusterQueries | None], Rendered]
"""Takes the default namespace."""
_Pairs = tuple[tuple[str, str], ...]


def _variable(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([_A-Za-z]\w*)=(.*)", text, re.DOTALL | re.ASCII)):
        raise click.BadParameter("write NAME=VALUE, with letters, digits and _ in the name")
    return match[1], match[2]


def _local_source(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not name or not folder or not Path(folder).is_dir():
        raise click.BadParameter("write NAME=DIR or URL=DIR, with a folder that exists")
    return name, Path(folder)


def _account(text: str) -> str:
    if not re.fullmatch(r"(?:[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?)?", text):
        raise click.BadParameter(f"{text!r} is not the name of a ServiceAccount")
    return text


def _grant(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+|(?:[A-Za-z]+/)?[-a-z0-9]+/[-a-z0-9.]+", text):
        raise click.BadParameter("write NAMESPACE, or a source as NAMESPACE/NAME or KIND/NAMESPACE/NAME")
    return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise click.BadParameter("write NAME=VALUE")
    return name, value


def _pairs(*names: str, help: str, value: str = "VALUE") -> Callable[[Any], Any]:
    return option(*names, multiple=True, type=_pair, metavar=f"NAME={value}", help=f"{help} Repeatable.")


_path_options: Callable[[Any], Any] = together(
    option("--release-name", metavar="NAME", help="For a path that is a chart. The default is its name."),
    option(
        "--values",
        "values_files",
        multiple=True,
        metavar="FILE",
        help="Its values, from its folder or, after a /, from the source's root. Repeatable.",
    ),
    _pairs("--set", "set_values", help="One of its values, as in helm."),
    _pairs("--set-string", help="The same, always as a string."),
    option("--jsonnet", is_flag=True, help="Evaluate a path's Jsonnet even beside other manifests."),
    option("--jsonnet-recurse", is_flag=True, help="And that of the folders below it."),
    option("--jsonnet-lib", multiple=True, metavar="DIR", help="A library inside the source. Repeatable."),
    _pairs("--jsonnet-ext-str", help="A string for std.extVar."),
    _pairs("--jsonnet-ext-code", value="CODE", help="Code for std.extVar."),
    _pairs("--jsonnet-tla-str", help="A string as a top-level argument."),
    _pairs("--jsonnet-tla-code", value="CODE", help="Code as a top-level argument."),
)

build_options: Callable[[Any], Any] = together(
    option("--offline", is_flag=True, help="Fetch no remote base or chart; a unit that needs one fails."),
    option(
        "--helm-releases",
        default="native",
        type=click.Choice(["native", "delegate"]),
        help="Install them with helm, or leave them to the controller in the cluster.",
    ),
    option("--no-follow", is_flag=True, help="Leave Flux and Argo CD objects to the cluster's controllers."),
    option(
        "--var",
        "variables",
        multiple=True,
        type=_variable,
        metavar="NAME=VALUE",
        help="A substitution variable for the root unit. Repeatable.",
    ),
    option(
        "--allow-undefined-vars",
        is_flag=True,
        help="Substitute nothing for an undefined variable, as Flux did before 2.9.",
    ),
    option(
        "--source",
        "local_sources",
        multiple=True,
        type=_local_source,
        metavar="NAME_OR_URL=DIR",
        help="Read a folder in place of another repository. Repeatable.",
    ),
    _path_options,
    option("--manifest-generation", is_flag=True, help="Run .flux.yaml's commands and Argo CD's plugins."),
    option(
        "--build-timeout", default="5m", type=duration, metavar="DURATION", help="For each build or command."
    ),
    option(
        "--default-service-account",
        type=_account,
        metavar="NAME",
        help="For Kustomizations and HelmReleases that name none.",
    ),
    option("--no-cross-namespace-refs", is_flag=True, help="Refuse a source in another namespace."),
    option("--no-remote-bases", is_flag=True, help="Refuse a kustomization's remote bases and files."),
    option(
        "--share-keys-with",
        multiple=True,
        type=_grant,
        metavar="NAMESPACE[/SOURCE]",
        help="Let your keys open a tenant's own repository. Repeatable.",
    ),
    fleet_options,
)

namespace_option: Callable[[Any], Any] = option(
    "-n",
    "--namespace",
    default="default",
    type=dns_label,
    metavar="NAME",
    help="For releases and units that name none.",
)
lift_lockdown_option: Callable[[Any], Any] = option(
    "--lift-lockdown", is_flag=True, help="Drop the lockdown that this sync only remembers."
)
no_keys_option: Callable[[Any], Any] = option(
    "--no-keys", is_flag=True, help="Try no key, not even those of the environment."
)


@dataclass(frozen=True)
class RenderRequest:
    """Its fields are those of `source_options`, `key_options` and `build_options`."""

    source: str
    ref: str | None
    paths: tuple[str, ...]
    git_timeout: float
    verbose: bool
    keys: tuple[Path, ...]
    sops_ignore_mac: bool
    offline: bool
    manifest_generation: bool
    build_timeout: float
    no_follow: bool
    helm_releases: str
    variables: tuple[tuple[str, str], ...]
    allow_undefined_vars: bool
    local_sources: tuple[tuple[str, Path], ...]
    default_service_account: str | None
    no_cross_namespace_refs: bool
    no_remote_bases: bool
    share_keys_with: tuple[str, ...]
    release_name: str | None
    values_files: tuple[str, ...]
    set_values: _Pairs
    set_string: _Pairs
    jsonnet: bool
    jsonnet_recurse: bool
    jsonnet_lib: tuple[str, ...]
    jsonnet_ext_str: _Pairs
    jsonnet_ext_code: _Pairs
    jsonnet_tla_str: _Pairs
    jsonnet_tla_code: _Pairs
    remote_clusters: tuple[tuple[str, SuppliedCluster], ...]
    cloud_logins: tuple[LoginGrant, ...]
    exec_plugins: tuple[LoginGrant, ...]
    share_clusters_with: tuple[str, ...]
    insecure_kubeconfig_tls: bool

    @property
    def delegates_releases(self) -> bool:
        return self.no_follow or self.helm_releases == "delegate"

    @property
    def settings(self) -> RenderSettings:
        return RenderSettings(
            self.offline,
            self.manifest_generation,
            self.git_timeout,
            self.build_timeout,
            path_options=self._path_options,
            variables=dict(self.variables),
            allow_undefined_variables=self.allow_undefined_vars,
            local_sources=dict(self.local_sources),
            lockdown=Rules(
                default_account=self.default_service_account or "",
                no_cross_namespace_refs=self.no_cross_namespace_refs,
                no_remote_bases=self.no_remote_bases,
            ),
            key_grants=self.share_keys_with,
            clusters=dict(self.remote_clusters),
            cluster_rules=ClusterRules(
                (*self.cloud_logins, *self.exec_plugins),
                self.share_clusters_with,
                self.insecure_kubeconfig_tls,
            ),
            follows_charts="none" if self.delegates_releases else "local",
        )

    @property
    def _path_options(self) -> PathOptions:
        return PathOptions(
            release_name=self.release_name or "",
            values_files=self.values_files,
            chart_settings=(
                *(ChartSetting(*each) for each in self.set_values),
                *(ChartSetting(*each, is_string=True) for each in self.set_string),
            ),
            jsonnet=self.jsonnet,
            jsonnet_recurse=self.jsonnet_recurse,
            variables=(
                *(JsonnetVariable(*each) for each in self.jsonnet_ext_str),
                *(JsonnetVariable(*each, is_code=True) for each in self.jsonnet_ext_code),
                *(JsonnetVariable(*each, is_argument=True) for each in self.jsonnet_tla_str),
                *(JsonnetVariable(*each, is_code=True, is_argument=True) for each in self.jsonnet_tla_code),
            ),
            libraries=self.jsonnet_lib,
        )

    @contextmanager
    def opened(self, *, shows_secrets: bool = False, expands_charts: bool = False) -> Iterator[Render]:
        """Each render is of the same revision. The keys stay at hand during the block."""
        with opener_for(self.keys, self.sops_ignore_mac) as opener:
            snapshot = open_source(self.source, self.ref, git_seconds=self.git_timeout, offline=self.offline)
            settings = replace(self.settings, shows_secrets=shows_secrets)
            shared = replace(opener, memo=Memo())  # clusters with the same path share its build
            if expands_charts and not self.delegates_releases:
                settings = replace(settings, follows_charts="all")
            yield lambda namespace, cluster: render_whole(
                snapshot,
                shared,
                self.paths,
                settings,
                follows=not self.no_follow,
                namespace=namespace,
                cluster=cluster,
            )

    @contextmanager
    def render(
        self, namespace: str, *, shows_secrets: bool = False, expands_charts: bool = False
    ) -> Iterator[Rendered]:
        with self.opened(shows_secrets=shows_secrets, expands_charts=expands_charts) as render:
            yield render(namespace, None)


def take_request(options: dict[str, Any]) -> RenderRequest:
    return RenderRequest(**{field: options.pop(field) for field in RenderRequest.__dataclass_fields__})
