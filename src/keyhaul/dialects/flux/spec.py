"""The fields of kustomize.toolkit.fluxcd.io's Kustomization, and the policy that they amount to."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import field

from keyhaul.build.schema import NamedObject, Spec, seconds
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.ignore_rules import IgnoreRule, IgnoreSpec, ignore_rules
from keyhaul.dialects.helm.shared_fields import Dependency, HealthExpressions
from keyhaul.model import Object, ObjectId, UnitPolicy

_SHORTEST_TIMEOUT = 30
# Flux would wait for most of its interval, which is often an hour.
_LONGEST_DEFAULT_TIMEOUT = 300


class Patch(Spec, frozen=True):
    patch: str | list[Any]
    target: Object | None = None


class VariablesSource(Spec, frozen=True):
    kind: Literal["ConfigMap", "Secret"]
    name: str
    optional: bool = False


class PostBuild(Spec, frozen=True):
    substitute: Object = field(default_factory=dict)
    substitute_from: tuple[VariablesSource, ...] = ()
    substitute_strategy: Literal["WithVariables", "Always"] = "WithVariables"


class CommonMetadata(Spec, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class _Decryption(Spec, frozen=True):
    provider: str = "sops"
    service_account_name: str = ""
    secret_ref: NamedObject | None = None


@dataclass(frozen=True)
class KustomizationPolicy(UnitPolicy):
    ignore_rules: tuple[IgnoreRule, ...] = ()


class KustomizationSpec(Spec, frozen=True):
    source_ref: NamedObject
    path: str = ""
    depends_on: tuple[Dependency, ...] = ()
    target_namespace: str = ""
    name_prefix: str = ""
    name_suffix: str = ""
    patches: tuple[Patch, ...] = ()
    patches_strategic_merge: tuple[Object, ...] = ()
    patches_json6902: tuple[Patch, ...] = ()
    images: tuple[Object, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    build_metadata: tuple[Literal["originAnnotations", "transformerAnnotations"], ...] = ()
    common_metadata: CommonMetadata = CommonMetadata()
    post_build: PostBuild = PostBuild()
    decryption: _Decryption = _Decryption()
    prune: bool = False
    deletion_policy: Literal["MirrorPrune", "Delete", "WaitForTermination", "Orphan"] = "MirrorPrune"
    force: bool = False
    suspend: bool = False
    wait: bool = False
    health_checks: tuple[NamedObject, ...] = ()
    health_check_exprs: tuple[HealthExpressions, ...] = ()
    ignore: tuple[IgnoreSpec, ...] = ()
    interval: str = ""
    timeout: str = ""
    service_account_name: str = ""
    kube_config: Any = None

    @property
    def folder(self) -> str:
        """Flux reads an absolute path from the root of the source."""
        return self.path.lstrip("/") or "."

    def source_id(self, namespace: str) -> ObjectId:
        source = self.source_ref
        return ObjectId(SOURCE_GROUP, source.kind, source.namespace or namespace, source.name)

    def policy(self, namespace: str, is_spared: bool) -> UnitPolicy:
        """`is_spared` says that the Kustomization itself is annotated not to be pruned."""
        deletes = self.prune if self.deletion_policy == "MirrorPrune" else self.deletion_policy != "Orphan"
        by_interval = max(seconds(self.interval, 0) - _SHORTEST_TIMEOUT, _SHORTEST_TIMEOUT)
        return KustomizationPolicy(
            paused="it is suspended" if self.suspend else None,
            prunes=self.prune,
            prunes_when_removed=deletes and not self.suspend and not is_spared,
            force=self.force,
            wait=self.wait,
            health_checks=tuple(
                ObjectId(
                    _group(each.api_version or "apps/v1"), each.kind, each.namespace or namespace, each.name
                )
                for each in (() if self.wait else self.health_checks)
            ),
            health_rules=tuple(each.rule for each in self.health_check_exprs),
            ignore_rules=ignore_rules(self.ignore, "spec", "ignore"),
            seconds=seconds(self.timeout, min(by_interval, _LONGEST_DEFAULT_TIMEOUT)),
            service_account=self.service_account_name,
        )


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
