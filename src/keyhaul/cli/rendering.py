"""The options and steps that `render` and `sync` share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from keyhaul.build.context import RenderSettings
from keyhaul.build.lockdown import Rules
from keyhaul.build.opening import open_source
from keyhaul.build.rendered import Rendered
from keyhaul.cli.options import (
    dns_label,
    duration,
    opener_for,
    option,
    together,
)
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

Render = Callable[[str, ClusterQueries | None], Rendered]
"""Takes the default namespace."""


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
    option("--manifest-generation", is_flag=True, help="Allow the commands in .flux.yaml to run."),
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
            variables=dict(self.variables),
            allow_undefined_variables=self.allow_undefined_vars,
            local_sources=dict(self.local_sources),
            lockdown=Rules(
                default_account=self.default_service_account or "",
                no_cross_namespace_refs=self.no_cross_namespace_refs,
                no_remote_bases=self.no_remote_bases,
            ),
            key_grants=self.share_keys_with,
            follows_charts="none" if self.delegates_releases else "local",
        )

    @contextmanager
    def opened(self, *, shows_secrets: bool = False, expands_charts: bool = False) -> Iterator[Render]:
        """Each render is of the same revision. The keys stay at hand during the block."""
        with opener_for(self.keys, self.sops_ignore_mac) as opener:
            snapshot = open_source(self.source, self.ref, git_seconds=self.git_timeout, offline=self.offline)
            settings = replace(self.settings, shows_secrets=shows_secrets)
            if expands_charts and not self.delegates_releases:
                settings = replace(settings, follows_charts="all")
            yield lambda namespace, cluster: render_whole(
                snapshot,
                opener,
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
