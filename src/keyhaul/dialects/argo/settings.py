"""What argocd-cm says of how Applications are built and applied. Health checks are read elsewhere."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from keyhaul.build.problems import NotHonouredError
from keyhaul.dialects.argo.project import Cluster, matches
from keyhaul.dialects.argo.spec import Destination, Source
from keyhaul.dialects.helm.values import parse_values
from keyhaul.dialects.kinds import is_followed
from keyhaul.errors import InputError, KeyhaulError, LimitError
from keyhaul.model import SECRET, IgnoredFields, Manifest, Mask, Object, Skipped, UnitPolicy, dig

_CUSTOMIZATIONS = "resource.customizations"
_TYPES = ("health", "useOpenLibs", "actions", "ignoreDifferences", "ignoreResourceUpdates", "knownTypeFields")
# None of them changes what a build gives, or is passed on. keyhaul inflates charts, keeps reads inside the
# repository and runs no plugin, whatever they say. Argo CD itself overrides --helm-kube-version.
_IDLE_SWITCHES = (
    *("--enable-helm", "--helm-debug", "--enable-alpha-plugins", "--enable-exec", "--enable-star"),
    *("--network", "--as-current-user", "--stack-trace"),
)
_IDLE_OPTIONS = (
    *("--load-restrictor", "--reorder", "--helm-command", "--helm-kube-version"),
    *("--network-name", "--mount", "--env", "-e"),
)


class SettingsError(InputError):
    """argocd-cm cannot be read, or forbids what an Application asks for."""


class _Filter(NamedTuple):
    groups: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()

    def is_for(self, server: str) -> bool:
        return any(matches(each, server) for each in self.clusters or ("*",))

    def selects(self, kind: tuple[str, str], server: str) -> bool:
        return (
            any(each in ("*", kind[1]) for each in self.kinds or ("*",))
            and any(matches(each, kind[0]) for each in self.groups or ("*",))
            and self.is_for(server)
        )


_NEVER_MANAGED = {("", "Event"), ("coordination.k8s.io", "Lease")}
_NEVER_MANAGED_GROUPS = ("events.k8s.io", "metrics.k8s.io")


@dataclass(frozen=True, repr=False)
class Tools:
    """All of the settings that a source's build depends on."""

    disabled: frozenset[str] = frozenset()
    """Of kustomize, helm and jsonnet."""
    schemes: tuple[str, ...] | None = None
    has_unknown_option: bool = False

    def for_folder(self, tool: str, source: Source) -> str:
        """As in Argo CD, the folder of a tool that is switched off is read as plain manifests."""
        if tool in self.disabled:
            return "directory"
        if tool == "kustomize" and self.has_unknown_option:
            raise SettingsError(
                "not supported: kustomize.buildOptions in argocd-cm has an option that may change the build",
                hint="say it in the kustomizations; docs/argocd.md lists the options that may stay",
            )
        if tool == "helm":
            self.check_chart(source)
        return tool

    def check_chart(self, source: Source) -> None:
        files = [*source.helm.value_files, *(each.path for each in source.helm.file_parameters)]
        if "helm" in self.disabled:
            raise SettingsError("it is a chart, and helm.enable in argocd-cm switches Helm off")
        for scheme, is_address, _ in (each.partition("://") for each in files):
            if is_address and self.schemes is not None and scheme.lower() not in self.schemes:
                raise SettingsError(
                    "helm.valuesFileSchemes in argocd-cm does not list the scheme of one of its values files"
                )


@dataclass(frozen=True, repr=False)
class ArgoSettings:
    ignored_fields: tuple[IgnoredFields, ...] = ()
    exclusions: tuple[_Filter, ...] = ()
    inclusions: tuple[_Filter, ...] = ()
    hidden_annotations: tuple[str, ...] = ()
    deploys_in_cluster: bool = True
    tools: Tools = Tools()

    def why_excluded(self, kind: tuple[str, str], server: str) -> str | None:
        if kind in _NEVER_MANAGED or kind[0] in _NEVER_MANAGED_GROUPS:
            return "of a kind that Argo CD never manages"
        if any(each.selects(kind, server) for each in self.exclusions):
            return "of a kind that resource.exclusions in argocd-cm lists"
        included = [each.selects(kind, server) for each in self.inclusions if each.is_for(server)]
        if included and not any(included):
            return "of a kind that resource.inclusions in argocd-cm does not list"
        return None

    def policy(self, policy: UnitPolicy, destination: Destination) -> UnitPolicy:
        if server_of(policy, destination) == Cluster().server and not self.deploys_in_cluster:
            raise SettingsError(
                "cluster.inClusterEnabled in argocd-cm forbids this destination",
                key_path=("spec", "destination"),
            )
        return replace(policy, ignored_fields=(*policy.ignored_fields, *self.ignored_fields))

    def sifted(
        self, found: Iterable[Manifest | Skipped], policy: UnitPolicy, destination: Destination
    ) -> tuple[list[Manifest | Skipped], list[Manifest]]:
        """What an Application is left with, and what is excluded."""
        server, kept, excluded = server_of(policy, destination), list[Manifest | Skipped](), []
        why_excluded = cache(lambda kind: self.why_excluded(kind, server))
        for each in found:
            if isinstance(each, Skipped):
                kept.append(each)
            elif not (reason := why_excluded(each.id.type)) or (each.is_placeholder and is_followed(each)):
                kept.append(self._masked(each))
            elif each.is_placeholder:  # as a delete hook it would still run
                kept.append(Skipped(each.file, f"{each.id} is {reason}"))
            else:
                excluded.append(replace(self._masked(each), unsent=reason))
        return kept, excluded

    def _masked(self, manifest: Manifest) -> Manifest:
        if not self.hidden_annotations or manifest.id.type != SECRET:
            return manifest
        paths = (("metadata", "annotations", each) for each in self.hidden_annotations)
        mask = Mask(frozenset(each for each in paths if dig(manifest.body, *each) is not None))
        return replace(manifest, mask=manifest.mask | mask) if mask else manifest


def server_of(policy: UnitPolicy, destination: Destination) -> str:
    return ((policy.cluster and policy.cluster.server) or destination.server or Cluster().server).rstrip("/")


def warnings_about(excluded: Iterable[Manifest]) -> Iterator[KeyhaulError]:
    for each in excluded:
        yield NotHonouredError(f"not applied: it is {each.unsent}").at(each.file, each.line, str(each.id))


def read_settings(data: Mapping[str, str]) -> ArgoSettings:
    """Its errors quote no value, since argocd-cm may be encrypted."""
    schemes = data.get("helm.valuesFileSchemes")
    tools = ("kustomize", "helm", "jsonnet")
    return ArgoSettings(
        tuple(_ignored_fields(data)),
        _filters(data, "resource.exclusions"),
        _filters(data, "resource.inclusions"),
        _words(data.get("resource.sensitive.mask.annotations", "")),
        data.get("cluster.inClusterEnabled") != "false",
        Tools(
            frozenset(each for each in tools if data.get(f"{each}.enable", "") not in ("", "true")),
            None if schemes is None else _words(schemes),
            _has_unknown_option(data.get("kustomize.buildOptions", "")),
        ),
    )


def _ignored_fields(data: Mapping[str, str]) -> Iterator[IgnoredFields]:
    key = _CUSTOMIZATIONS
    texts = {
        kinds: (key, _fields(each, key).get("ignoredifferences"))
        for kinds, each in _typed(_parsed(data.get(key), key), dict, key).items()
    }
    for key in sorted(data):
        if not key.startswith(_CUSTOMIZATIONS) or len(parts := key.split(".", 3)) < 4:
            continue
        if parts[2] not in _TYPES or parts[3].count("_") > 1:
            raise _unreadable(key, "is not of the form resource.customizations.TYPE.GROUP_KIND")
        if parts[2] == "ignoreDifferences":
            texts["*/*" if parts[3] == "all" else parts[3].replace("_", "/")] = key, data[key]
    for kinds, (key, text) in texts.items():
        rule = _fields(_parsed(text, key), key)
        group, slash, kind = kinds.rpartition("/")
        pointers, paths, managers = (
            _texts(rule.get(name), key)
            for name in ("jsonpointers", "jqpathexpressions", "managedfieldsmanagers")
        )
        # Argo CD looks managers up by the exact GROUP/KIND, and matches the rest as globs.
        if kinds != "*/*" and (not slash or "*" in kinds):
            managers = ()
        if pointers or paths or managers:
            yield IgnoredFields(group, kind, "", "", pointers, paths, managers)


def _filters(data: Mapping[str, str], key: str) -> tuple[_Filter, ...]:
    entries = (_fields(each, key) for each in _typed(_parsed(data.get(key), key), list, key))
    return tuple(
        _Filter(*(_texts(each.get(name), key) for name in ("apigroups", "kinds", "clusters")))
        for each in entries
    )


def _has_unknown_option(text: str) -> bool:
    words = iter(text.split())
    for word in words:
        name, has_value, _ = word.replace("_", "-").partition("=")
        if name not in _IDLE_SWITCHES + _IDLE_OPTIONS:
            return True
        if name in _IDLE_OPTIONS and not has_value:
            next(words, None)
    return False


def _parsed(text: Any, key: str) -> Any:
    if not (text := _typed(text, str, key)).strip():
        return None
    lines = (each for each in text.splitlines() if each.rstrip() != "---")
    try:
        return parse_values("all:\n " + "\n ".join(lines))["all"]
    except LimitError:
        raise
    except InputError:
        raise _unreadable(key, "is not valid YAML") from None


def _fields(value: Any, key: str) -> Object:
    """Go matches their names in any letter case, and the operator relies on that."""
    return {str(name).lower(): each for name, each in _typed(value, dict, key).items()}


def _texts(value: Any, key: str) -> tuple[str, ...]:
    return tuple(_typed(each, str, key) for each in _typed(value, list, key))


def _typed(value: Any, shape: type, key: str) -> Any:
    if value is not None and not isinstance(value, shape):
        expected = {"dict": "a map", "list": "a list", "str": "text"}[shape.__name__]
        raise _unreadable(key, f"has something else where {expected} belongs")
    return shape() if value is None else value


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _unreadable(key: str, why: str) -> SettingsError:
    return SettingsError(f"{key} in argocd-cm {why}", hint="no Application is synced until it is mended")
