"""The spec of an ArtifactGenerator, and which of its artifacts has a given name."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from keyhaul.build.schema import Spec
from keyhaul.build.sources.assembled import Copy
from keyhaul.errors import InputError
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join

_CAPTURE = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)


class AliasedSource(Spec, frozen=True):
    alias: str
    kind: str
    name: str
    namespace: str = ""


class Output(Spec, frozen=True):
    name: str
    copy: tuple[Copy, ...]
    revision: str = ""
    origin_revision: str = ""


class GeneratorSpec(Spec, frozen=True):
    sources: tuple[AliasedSource, ...]
    artifacts: tuple[Output, ...]
    path_pattern: str = ""
    common_metadata: Any = None

    def source(self, alias: str) -> AliasedSource:
        found = [each for each in self.sources if each.alias == alias]
        if len(found) != 1:
            raise InputError(f"{'more than one' if found else 'no'} source has the alias {alias}")
        return found[0]

    def outputs_named(self, name: str, searched: Files | None) -> list[Output]:
        """`searched` is the source of its pathPattern, if it has one."""
        if searched is None:
            return [each for each in self.artifacts if each.name == name]
        return [
            replace(each, name=name, copy=tuple(_filled_copy(copy, captures) for copy in each.copy))
            for captures in _captures(searched, self.path_pattern.partition("/")[2])
            for each in self.artifacts
            if _filled(each.name, {key: text.lower() for key, text in captures.items()}) == name
        ]


def may_be_named(template: str, name: str) -> bool:
    return template == name or ("{" in template and _matches(template, name) is not None)


def _matches(template: str, text: str) -> tuple[str, ...] | None:
    import re2

    literals = (re2.escape(each) for each in _CAPTURE.split(template)[::2])
    match = re2.fullmatch("([^/]+)".join(literals), text.encode(errors="replace").decode())
    return tuple(match.groups()) if match else None


def _captures(files: Files, pattern: str) -> Iterator[dict[str, str]]:
    """For each folder that matches."""
    names = _CAPTURE.findall(pattern)
    if len(set(names)) < len(names) or re.search("[{}]", _CAPTURE.sub("", pattern)):
        raise InputError("each capture must be a {name} of its own", key_path=("spec", "pathPattern"))
    found: list[tuple[str, tuple[str, ...]]] = [("", ())]
    for step in pattern.split("/"):
        found = [
            (join(folder, name), (*earlier, *texts))
            for folder, earlier in found
            for name, kind in sorted(files.listing(folder).items())
            if kind is Kind.FOLDER and (texts := _matches(step, name)) is not None
        ]
    return (dict(zip(names, texts, strict=True)) for _, texts in found)


def _filled_copy(copy: Copy, captures: Mapping[str, str]) -> Copy:
    return replace(copy, source=_filled(copy.source, captures), to=_filled(copy.to, captures))


def _filled(template: str, captures: Mapping[str, str]) -> str:
    if unknown := [name for name in _CAPTURE.findall(template) if name not in captures]:
        raise InputError(f"its pathPattern captures no {unknown[0]}")
    return _CAPTURE.sub(lambda match: captures[match[1]], template)
