"""How Flux ignores drift: a Kustomization's `ignore`, and a HelmRelease's `driftDetection.ignore`."""

from collections.abc import Iterable
from typing import NamedTuple

from keyhaul.build.go_regexp import compiled
from keyhaul.build.schema import Spec
from keyhaul.errors import InputError
from keyhaul.label_selectors import Selector, parse_selector
from keyhaul.model import Object, ObjectId, dig

_PATTERNS = ("group", "version", "kind", "namespace", "name")


class _Target(Spec, frozen=True):
    group: str = ""
    version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    label_selector: str = ""
    annotation_selector: str = ""


class IgnoreSpec(Spec, frozen=True):
    paths: tuple[str, ...]
    target: _Target = _Target()


class IgnoreRule(NamedTuple):
    paths: tuple[str, ...]
    """JSON pointers."""
    patterns: tuple[tuple[str, str], ...]
    """Each must match the whole of its part of the object's identity."""
    labels: Selector
    annotations: Selector

    def selects(self, object_id: ObjectId, body: Object) -> bool:
        facts = {**object_id._asdict(), "version": str(body["apiVersion"]).rpartition("/")[2]}
        return (
            all(compiled(pattern).fullmatch(facts[name]) for name, pattern in self.patterns)
            and self.labels.matches(_entries(body, "labels"))
            and self.annotations.matches(_entries(body, "annotations"))
        )


def ignore_rules(specs: Iterable[IgnoreSpec], *path: str) -> tuple[IgnoreRule, ...]:
    """`path` is where the list lies in its object."""
    return tuple(_rule(each, (*path, index)) for index, each in enumerate(specs))


def _rule(spec: IgnoreSpec, path: tuple[str | int, ...]) -> IgnoreRule:
    target = spec.target
    if not all(each[:1] in ("", "/") for each in spec.paths):
        raise InputError("a path must be a JSON pointer, such as /spec/replicas", key_path=(*path, "paths"))
    patterns = tuple((name, getattr(target, name)) for name in _PATTERNS if getattr(target, name))
    for name, pattern in patterns:
        if compiled(pattern) is None:
            raise InputError("this is not a regular expression", key_path=(*path, "target", name))

    def selector(name: str, text: str) -> Selector:
        try:
            return parse_selector(text)
        except InputError as error:
            error.key_path = (*path, "target", name)
            raise

    labels = selector("labelSelector", target.label_selector)
    return IgnoreRule(
        spec.paths, patterns, labels, selector("annotationSelector", target.annotation_selector)
    )


def _entries(body: Object, name: str) -> Object:
    found = dig(body, "metadata", name)
    return found if isinstance(found, dict) else {}
