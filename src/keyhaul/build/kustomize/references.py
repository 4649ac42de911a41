"""Every place where a kustomization, or the configuration of a built-in plugin, can name a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from keyhaul.model import Object
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import join

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Role(Enum):
    RESOURCE = auto()
    """A file of manifests, or another kustomization."""
    FILE = auto()
    PATCH = auto()
    """A file, or the patch itself."""
    GENERATOR_FILE = auto()
    GENERATOR_ENV = auto()
    PLUGINS = auto()
    """Plugin configurations: inline, in a file, or built by a kustomization."""
    VALUES = auto()


def _generator_fields(prefix: str) -> dict[str, Role]:
    envs = dict.fromkeys((f"{prefix}envs.*", f"{prefix}env"), Role.GENERATOR_ENV)
    return {f"{prefix}files.*": Role.GENERATOR_FILE, **envs}


def _chart_fields(prefix: str) -> dict[str, Role]:
    return dict.fromkeys((f"{prefix}valuesFile", f"{prefix}additionalValuesFiles.*"), Role.VALUES)


KUSTOMIZATION_FIELDS = {
    **dict.fromkeys(("resources.*", "bases.*", "components.*"), Role.RESOURCE),
    **dict.fromkeys(("crds.*", "configurations.*", "openapi.path", "replacements.*.path"), Role.FILE),
    **dict.fromkeys(("patches.*.path", "patchesJson6902.*.path"), Role.FILE),
    "patchesStrategicMerge.*": Role.PATCH,
    **_generator_fields("configMapGenerator.*."),
    **_generator_fields("secretGenerator.*."),
    **dict.fromkeys(("generators.*", "transformers.*", "validators.*"), Role.PLUGINS),
    **_chart_fields("helmCharts.*."),
}

CHART_PLUGIN = "HelmChartInflationGenerator"
_PLUGINS_WITHOUT_FILES = (
    *("Annotations", "Hash", "ImageTag", "Label", "Namespace", "Prefix", "PrefixSuffix"),
    *("ReplicaCount", "SortOrder", "Suffix"),
)
BUILT_IN_FIELDS: dict[str, dict[str, Role]] = {
    **{f"{name}Transformer": {} for name in _PLUGINS_WITHOUT_FILES},
    "IAMPolicyGenerator": {},
    "ConfigMapGenerator": _generator_fields(""),
    "SecretGenerator": _generator_fields(""),
    CHART_PLUGIN: _chart_fields(""),
    "PatchTransformer": {"path": Role.FILE},
    "PatchJson6902Transformer": {"path": Role.FILE},
    "PatchStrategicMergeTransformer": {"paths.*": Role.PATCH},
    "ReplacementTransformer": {"replacements.*.path": Role.FILE},
    "ValueAddTransformer": {"targetFilePath": Role.FILE},
}


@dataclass(frozen=True)
class Reference:
    role: Role
    text: str
    owner: Object
    """The nearest map around it, such as its generator."""
    field: str
    _holder: Any
    _slot: str | int

    @property
    def is_inline(self) -> bool:
        return self.role in (Role.PATCH, Role.PLUGINS) and (
            "\n" in self.text or self.text.lstrip().startswith("{")
        )

    def point_at(self, text: str) -> None:
        self._holder[self._slot] = text


def references(document: Object, fields: dict[str, Role]) -> list[Reference]:
    return [
        Reference(role, holder[slot], owner, pattern, holder, slot)
        for pattern, role in fields.items()
        for owner, holder, slot in _slots(document, document, pattern.split("."))
        if isinstance(holder[slot], str) and holder[slot]
    ]


def spellings(mapping: Object, name: str) -> list[str]:
    """kustomize matches field names in any letter case."""
    return [key for key in mapping if key.casefold() == name.casefold()]


def _slots(owner: Object, value: Any, steps: list[str]) -> Iterator[tuple[Object, Any, str | int]]:
    slots: list[Any] = []
    if steps[0] == "*" and isinstance(value, list):
        slots = list(range(len(value)))
    elif steps[0] != "*" and isinstance(value, dict):
        owner, slots = value, spellings(value, steps[0])
    for slot in slots:
        yield from _slots(owner, value[slot], steps[1:]) if steps[1:] else [(owner, value, slot)]


def kustomization_in(files: Files, folder: str) -> str | None:
    """Other letter cases count, so that such a folder is never taken for plain manifests."""
    listing = files.listing(folder)
    names = [name for name in KUSTOMIZATION_NAMES if name in listing]
    names += [name for name in listing if name.lower() in KUSTOMIZATION_NAMES[:2]]
    return join(folder, names[0]) if names else None
