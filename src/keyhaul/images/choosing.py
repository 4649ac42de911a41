"""Orders tags as a rule says. It asks no registry."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from keyhaul.build.go_regexp import compiled
from keyhaul.errors import InputError
from keyhaul.images.model import PassedOver, Rule
from keyhaul.source.versions import newest_first

_EXAMPLES = 3
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_ATTACHMENT = re.compile(r"sha256-[0-9a-f]{64}(?:\.\w+)?")
_WORD = r"(?!0\d+(?:[.+]|$))[0-9A-Za-z-]+"
_VERSION = re.compile(
    rf"v?\d{{1,18}}(?:\.\d{{1,18}}){{0,2}}(?:-{_WORD}(?:\.{_WORD})*)?(?:\+[\w.-]+)?", re.ASCII
)
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,9})?", re.ASCII)
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")


class Built(NamedTuple):
    """What a registry says of one platform's image."""

    platform: str
    created: int | None
    """In nanoseconds since 1970."""
    labelled: int | None = None


class Ranking(NamedTuple):
    tags: tuple[str, ...]
    """Those that are allowed, the best first. For `newest-build`, `by_build_time` is still to order them."""
    passed_over: tuple[PassedOver, ...]


def validate(rule: Rule) -> None:
    """Raises an InputError for what no list of tags could mend."""
    rank(rule, ())


def is_allowed(rule: Rule, tag: str, exclusions: Sequence[str] = ()) -> bool:
    try:
        return bool(rank(rule, (tag,), exclusions).tags)
    except InputError:
        return False


def rank(rule: Rule, tags: Iterable[str], exclusions: Sequence[str] = ()) -> Ranking:
    """`exclusions` are the repository's."""
    reasons: list[PassedOver] = []
    left = sorted(set(tags), reverse=True)

    def keep(kept: Iterable[str], reason: str) -> None:
        nonlocal left
        before, left = left, list(kept)
        if len(left) < len(before):
            stays = set(left)
            reasons.extend(passed_over(reason, [tag for tag in before if tag not in stays]))

    left = list(filter(_TAG.fullmatch, left))  # anything else must reach neither a file nor a terminal
    for exclusion in (*exclusions, *rule.exclusions):
        search = _expression(exclusion).search
        keep((tag for tag in left if not search(tag)), f"excluded by {exclusion}")
    keep((tag for tag in left if not _ATTACHMENT.fullmatch(tag)), "a signature or an attestation")
    keys = _keys(rule, left)
    keep(keys, f"not matched by {rule.pattern}")
    if rule.order == "digest":
        if not _TAG.fullmatch(rule.constraint):
            raise InputError("to follow a digest, a policy must name one tag")
        keep((tag for tag in left if tag == rule.constraint), f"not the tag {rule.constraint}")
    elif rule.order == "semver":
        keep((tag for tag in left if _is_version(keys[tag], rule.takes_short_versions)), "not a version")
        tags_of: dict[str, list[str]] = {}
        for tag in reversed(left):
            tags_of.setdefault(keys[tag], []).append(tag)
        versions = newest_first(sorted(tags_of, reverse=True), rule.constraint)
        keep(
            (tag for each in versions for tag in tags_of[each]), f"outside the range {rule.constraint or '*'}"
        )
    elif rule.order != "newest-build":  # as in Flux, the first by name wins a tie
        values: Mapping[str, Any] = keys if rule.order == "alphabetical" else _numbers(keys)
        left.reverse()
        left.sort(key=values.__getitem__, reverse=not rule.is_descending)
    return Ranking(tuple(left), tuple(reasons))


def by_build_time(rule: Rule, builds: Mapping[str, Sequence[Built]]) -> Ranking:
    """An index is as new as the newest of its images that count."""
    times: dict[str, int] = {}
    foreign, timeless = [], []
    for tag in sorted(builds, reverse=not rule.prefers_first_name):
        fitting = [each for each in builds[tag] if is_wanted(each.platform, rule.platforms)]
        known = [
            time for each in fitting if (time := (rule.reads_time_labels and each.labelled) or each.created)
        ]
        if known:
            times[tag] = max(known)
        elif fitting or not rule.platforms:
            timeless.append(tag)
        else:
            foreign.append(tag)
    reasons = passed_over(f"not built for {' or '.join(rule.platforms)}", foreign)
    reasons += passed_over("no build time", timeless)
    return Ranking(tuple(sorted(times, key=times.__getitem__, reverse=not rule.is_descending)), reasons)


def is_wanted(platform: str, platforms: Sequence[str]) -> bool:
    """One that is wanted with no variant stands for all its variants."""
    return not platforms or any(f"{platform}/".startswith(f"{each}/") for each in platforms)


def passed_over(reason: str, tags: Sequence[str]) -> tuple[PassedOver, ...]:
    return (PassedOver(reason, len(tags), tuple(tags[:_EXAMPLES])),) if tags else ()


def _expression(pattern: str) -> Any:
    if (expression := compiled(pattern)) is None:
        raise InputError(f"{pattern!r} is not a valid regular expression", hint="the syntax is RE2's")
    return expression


def _keys(rule: Rule, tags: Sequence[str]) -> dict[str, str]:
    """What is ordered in the place of each tag that matches."""
    if not rule.pattern and not rule.extract:
        return {tag: tag for tag in tags}
    expression = _expression(rule.pattern)
    matches = ((tag, match) for tag in tags if (match := expression.search(tag)))
    return {tag: _expand(rule.extract, expression, match) if rule.extract else tag for tag, match in matches}


def _expand(template: str, expression: Any, match: Any) -> str:
    """As Go's Expand: a name is as long as it can be, and an unknown one is empty."""

    def value(variable: re.Match[str]) -> str:
        if not (name := variable[1] or variable[2]):
            return "$"
        number = int(name) if re.fullmatch(r"0|[1-9][0-9]{0,7}", name) else expression.groupindex.get(name)
        return "" if number is None or number > expression.groups else match.group(number) or ""

    return _VARIABLE.sub(value, template)


def _is_version(text: str, may_be_short: bool) -> bool:
    return (may_be_short or text.count(".") >= 2) and bool(_VERSION.fullmatch(text))


def _numbers(keys: Mapping[str, str]) -> dict[str, Decimal]:
    """Exact, where Flux's floats would make a tie of long numbers."""
    for tag, key in keys.items():
        if not _DECIMAL.fullmatch(key) or math.isinf(float(key)):
            raise InputError(
                f"the order is numerical, and the tag {tag} gives no number",
                hint="filter the tags with a pattern, and extract the number",
            )
    return {tag: Decimal(key) for tag, key in keys.items()}
