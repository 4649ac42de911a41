"""What a chart's templates use besides its values. A chart that uses none of it is simply templated."""

import hashlib
import re
from collections.abc import Iterator
from enum import Flag, auto
from typing import Any

import msgspec

from keyhaul import limits
from keyhaul.build.charts.chart import Chart, Members, subcharts
from keyhaul.errors import LimitError
from keyhaul.yamlio.objects import leaves


class Needs(Flag):
    CAPABILITIES = auto()
    LOOKUP = auto()
    CHANCE = auto()
    CLOCK = auto()
    FILES = auto()
    CRDS = auto()
    """It holds a CRD somewhere."""


NOTHING = Needs(0)
GENERATES = Needs.CHANCE | Needs.CLOCK
OF_THE_CLUSTER = Needs.CAPABILITIES | Needs.LOOKUP | GENERATES

_FUNCTION = rb"(?<![\w.$])(?:%b)\b"
_SIGNS = {
    Needs.CAPABILITIES: re.compile(rb"Capabilities"),
    Needs.LOOKUP: re.compile(_FUNCTION % rb"lookup"),
    Needs.CHANCE: re.compile(
        _FUNCTION
        % (
            rb"rand(?:Alpha|AlphaNum|Ascii|Numeric|Bytes|Int)|uuidv4|shuffle|bcrypt|htpasswd|encryptAES"
            rb"|genPrivateKey|gen(?:CA|SelfSignedCert|SignedCert)(?:WithKey)?"
        )
    ),
    Needs.CLOCK: re.compile(_FUNCTION % rb"now|ago"),
    Needs.FILES: re.compile(rb"\bFiles\b"),
}
_CRD = re.compile(rb"kind\W{1,8}CustomResourceDefinition")
_COMMENT = re.compile(rb"\{\{-?\s*/\*")
_READ_BY_HELM = ("templates/", "charts/", "crds/", "Chart.yaml", "requirements.yaml", "values.yaml")


def needs_of_chart(members: Members, depth: int = 0) -> Needs:
    """Any file may pass through `tpl`. To find too much costs only time."""
    if depth > limits.SUBCHART_DEPTH:
        raise LimitError(f"subcharts are nested more than {limits.SUBCHART_DEPTH} deep")
    needs = Needs.CAPABILITIES if b"kubeVersion" in members.get("Chart.yaml", b"") else NOTHING
    for name, data in members.items():
        if _CRD.search(data):
            needs |= Needs.CRDS
        if not name.startswith(("charts/", "crds/")) and name != "README.md":
            needs |= _needs_of_text(data)
    for subchart in subcharts(members).values():
        needs |= needs_of_chart(subchart, depth + 1)
    return needs


def needs_of_values(values: Any) -> Needs:
    needs = NOTHING
    for _, value in leaves(values):
        if isinstance(value, str):
            needs |= _needs_of_text(value.encode(errors="replace"))
    return needs


def groups_to_doubt(chart: Chart, needs: Needs, values: Any, api_versions: tuple[str, ...]) -> frozenset[str]:
    """The served API groups that a chart may have brought itself, and ship only while they are missing."""
    if Needs.CRDS not in needs or Needs.CAPABILITIES not in needs:
        return frozenset()
    groups = {group for each in api_versions if "." in (group := each.partition("/")[0])}
    texts = [ascii(values).encode(), *_texts(chart.members)]
    return frozenset(group for group in groups if any(group.encode() in text for text in texts))


def _texts(members: Members) -> Iterator[bytes]:
    yield from (data for name, data in members.items() if not name.startswith("charts/"))
    for subchart in subcharts(members).values():
        yield from _texts(subchart)


def digest_of_inputs(chart: Chart, needs: Needs, settings: Any) -> str:
    """Without the files that nothing reads, such as another environment's values. It covers plaintext."""
    members = chart.members
    if Needs.FILES not in needs:
        members = {name: data for name, data in members.items() if name.startswith(_READ_BY_HELM)}
    return hashlib.sha256(msgspec.json.encode([Chart.of(members).digest, _sorted(settings)])).hexdigest()


def _sorted(value: Any) -> list[str]:
    return sorted(map(ascii, leaves(value)))


def _needs_of_text(data: bytes) -> Needs:
    code, needs = b"\n".join(data[start:end] for start, end in action_spans(data)), NOTHING
    for need, sign in _SIGNS.items():
        if sign.search(code):
            needs |= need
    return needs


def action_spans(data: bytes) -> Iterator[tuple[int, int]]:
    """Each runs to the last braces of the line where it ends, since a string in it may hold some."""
    end = 0
    while True:
        start = data.find(b"{{", end)
        closing = data.find(b"}}", start)
        if start < 0 or closing < 0:
            return
        if _COMMENT.match(data, start):
            end = closing
            continue
        line_end = data.find(b"\n", closing)
        end = data.rfind(b"}}", closing, len(data) if line_end < 0 else line_end)
        yield start, end
