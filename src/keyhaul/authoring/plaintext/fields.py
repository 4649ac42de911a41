"""What Kubernetes makes of a field, as far as its place tells."""

from dataclasses import dataclass, replace
from typing import Self

from keyhaul.errors import KeyPath
from keyhaul.yamlio.tree import MERGE_KEY, Mapping, Node

_DATA = {"Secret": ("data", "stringData"), "ConfigMap": ("data", "binaryData")}
_TEXT_MAPS = {
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("selector", "matchLabels"),
    ("spec", "nodeSelector"),
    ("postBuild", "substitute"),
    ("secretTemplates", "data"),
    ("secretTemplates", "stringData"),
}
_TEXTS = {("metadata", "name"), ("metadata", "namespace")}
_TEXTS_OF_CONTAINERS = {("env", "value"), ("args",), ("command",)}


@dataclass(frozen=True)
class PlaintextField:
    path: KeyPath = ()
    kind: str | None = None
    """Of the nearest object around it."""
    keys: tuple[str, ...] = ()
    """From that object, without indexes and merge keys."""
    in_values_file: bool = False

    def entering(self, node: Node) -> Self:
        if not isinstance(node, Mapping) or not isinstance(kind := node.get("kind"), str):
            return self
        is_object = "apiVersion" in node or (kind in _DATA and not self.path)
        return replace(self, kind=kind, keys=()) if is_object else self

    def below(self, step: str | int) -> Self:
        keys = (*self.keys, step) if isinstance(step, str) and step != MERGE_KEY else self.keys
        return replace(self, path=(*self.path, step), keys=keys)

    @property
    def is_for_kubernetes(self) -> bool:
        """kubectl or helm reads it. Of any other file, the reader and its dialect are unknown."""
        return self.kind is not None or self.in_values_file

    @property
    def is_data(self) -> bool:
        return len(self.keys) == 2 and self.keys[0] in _DATA.get(self.kind or "", ())

    @property
    def is_text(self) -> bool:
        keys = self.keys
        if self.kind is None or "values" in keys[:-1] or "valuesObject" in keys[:-1]:
            return False  # a chart decides what its values are
        return (
            self.is_data
            or keys[-3:-1] in _TEXT_MAPS
            or keys[-2:] in _TEXTS
            or keys[-3:] == ("helm", "parameters", "value")
            or any(
                keys[-len(end) - 1 :] == (containers, *end)
                for containers in ("containers", "initContainers")
                for end in _TEXTS_OF_CONTAINERS
            )
        )

    @property
    def is_number(self) -> bool:
        """A file mode or a quantity, whose spelling means nothing."""
        return self.is_for_kubernetes and (
            self.keys[-1:] == ("defaultMode",)
            or self.keys[-2:] == ("items", "mode")
            or self.keys[-3:-1] in (("resources", "requests"), ("resources", "limits"))
        )


def top_of(name: str) -> PlaintextField:
    return PlaintextField(in_values_file="values" in name.rpartition("/")[2].lower())
