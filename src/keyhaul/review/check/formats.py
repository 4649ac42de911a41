"""The result of `check` for people, for programs and for GitHub Actions."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from msgspec import Struct

from keyhaul.review.check.findings import Finding, Level
from keyhaul.review.clusters import listed
from keyhaul.review.printing import inert


class Verdict(Struct, rename="camel", kw_only=True, frozen=True):
    """The shape of `check -o json`."""

    ok: bool
    silenced: int
    findings: tuple[Finding, ...]
    paused: tuple[str, ...] = ()
    """The units that a sync would leave as they are."""


def verdict_on(
    findings: Sequence[Finding], silenced: int, *, strict: bool, paused: Iterable[str] = ()
) -> Verdict:
    ok = not any(strict or each.level == "error" for each in findings)
    return Verdict(ok=ok, silenced=silenced, findings=tuple(findings), paused=tuple(sorted(paused)))


def headline(found: Finding) -> str:
    return ": ".join(filter(None, (found.object, found.key_path, found.message)))


def body(found: Finding) -> list[str]:
    """The lines below the headline."""
    details = [each.replace("\t", ": ", 1) for each in found.details]
    details += [f"on {listed(found.clusters)}"] if found.clusters else []
    return [inert(line) for line in (*details, *(f"fix: {line}" for line in found.fix.splitlines()))]


def summary(verdict: Verdict) -> str:
    counts = Counter(each.level for each in verdict.findings)
    parts = [f"{counts[level]} {level}{'s' * (counts[level] != 1)}" for level in get_args(Level)]
    parts += [f"{verdict.silenced} silenced"] if verdict.silenced else []
    parts += [f"{count} unit{'s' * (count != 1)} paused"] if (count := len(verdict.paused)) else []
    return f"{'Passed' if verdict.ok else 'Failed'}: {', '.join(parts)}"


def as_text(verdict: Verdict) -> Iterator[str]:
    for found in verdict.findings:
        yield inert(f"{found.file}:{found.line}: {found.level}[{found.code}]: {headline(found)}")
        yield from (f"  {line}" for line in body(found))
    yield summary(verdict)


def from_root(file: str, prefix: str) -> str:
    """`prefix` is where the source lies in its repository. A file of another repository has `//`."""
    return file if "//" in file else posixpath.normpath(posixpath.join(prefix, file.lstrip("/")))


def as_annotations(verdict: Verdict, prefix: str) -> Iterator[str]:
    for found in verdict.findings:
        properties = {"file": from_root(found.file, prefix), "line": str(found.line), "title": found.code}
        listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
        message = "\n".join([inert(headline(found)), *body(found)])
        yield f"::{found.level} {listed}::{_data(message)}"
    yield summary(verdict)


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    escaped = _data(text).replace(":", "%3A").replace(",", "%2C")
    return escaped if escaped.isprintable() else inert(escaped)
