"""A source, and how it is to be read."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from keyhaul.api.arguments import VARIABLE_NAME, Paths, StrPath, check_flags, key_files, text_of, texts
from keyhaul.api.caller import Caller
from keyhaul.build.context import RenderSettings
from keyhaul.build.fleet import ClusterRules, LoginGrant, SuppliedCluster
from keyhaul.build.lockdown import Rules
from keyhaul.build.opening import open_source
from keyhaul.build.path_options import ChartSetting, JsonnetVariable, PathOptions
from keyhaul.build.rendered import Rendered
from keyhaul.memo import Memo
from keyhaul.source.open import GIT_SECONDS
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.settings import SignatureSettings, SyncName, SyncSettings
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

Render = Callable[[str, ClusterQueries | None], Rendered]
"""Takes the default namespace."""
_Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, repr=False)
class Request:
    """The command line has more options than the functions have keywords, and passes this as their source."""

    source: str = "."
    ref: str | None = None
    paths: tuple[str, ...] = ()
    git_timeout: float = GIT_SECONDS
    keys: tuple[Path, ...] = ()
    sops_ignore_mac: bool = False
    offline: bool = False
    manifest_generation: bool = False
    build_timeout: float = RenderSettings.build_seconds
    no_follow: bool = False
    helm_releases: str = "native"
    variables: tuple[tuple[str, str], ...] = ()
    allow_undefined_vars: bool = False
    local_sources: tuple[tuple[str, Path], ...] = ()
    default_service_account: str | None = None
    no_cross_namespace_refs: bool = False
    no_remote_bases: bool = False
    share_keys_with: tuple[str, ...] = ()
    release_name: str | None = None
    values_files: tuple[str, ...] = ()
    set_values: _Pairs = ()
    set_string: _Pairs = ()
    jsonnet: bool = False
    jsonnet_recurse: bool = False
    jsonnet_lib: tuple[str, ...] = ()
    jsonnet_ext_str: _Pairs = ()
    jsonnet_ext_code: _Pairs = ()
    jsonnet_tla_str: _Pairs = ()
    jsonnet_tla_code: _Pairs = ()
    remote_clusters: tuple[tuple[str, SuppliedCluster], ...] = ()
    cloud_logins: tuple[LoginGrant, ...] = ()
    exec_plugins: tuple[LoginGrant, ...] = ()
    share_clusters_with: tuple[str, ...] = ()
    insecure_kubeconfig_tls: bool = False
    signatures: SignatureSettings = field(default_factory=lambda: SignatureSettings(mode=None))
    lift_lockdown: bool = False
    caller: Caller = field(default_factory=Caller)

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

    def sync_settings(self, name: SyncName, **choices: Any) -> SyncSettings:
        from keyhaul.apply.fluxd_marks import possible_fluxd

        return SyncSettings(
            name,
            lift_lockdown=self.lift_lockdown,
            delegate_releases=self.delegates_releases,
            fluxd=possible_fluxd(self.source, self.ref, self.paths),
            **choices,
        )

    def snapshot(self) -> Snapshot:
        return open_source(self.source, self.ref, git_seconds=self.git_timeout, offline=self.offline)

    @contextmanager
    def opened(self, *, shows_secrets: bool = False, expands_charts: bool = False) -> Iterator[Render]:
        """Each render is of the same revision. The keys stay at hand during the block."""
        with self.caller.opener(self.keys, self.sops_ignore_mac) as opener:
            snapshot = self.snapshot()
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


Source: TypeAlias = StrPath | Request


def request_for(
    source: Source,
    ref: str | None,
    paths: Paths,
    keys: Paths,
    variables: Mapping[str, str] | None,
    offline: bool,
) -> Request:
    if isinstance(source, Request):
        return source
    if not (text := text_of(source)):  # as from an unset variable; it would mean the working folder
        raise ValueError("source is empty")
    check_flags(offline=offline)
    if not isinstance(variables, Mapping | None):
        raise TypeError("variables must map str to str")
    pairs = tuple((variables or {}).items())
    if not all(isinstance(part, str) for pair in pairs for part in pair):
        raise TypeError("variables must map str to str")
    if not all(re.fullmatch(VARIABLE_NAME, name) for name, _ in pairs):
        raise ValueError("the name of a variable has only letters, digits and _")
    return Request(text, ref, texts(paths), keys=key_files(keys), variables=pairs, offline=offline)
