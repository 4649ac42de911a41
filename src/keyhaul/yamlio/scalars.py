"""What an unquoted scalar means. sops, kubectl and PyYAML each answer differently."""

import math
import re
from collections.abc import Callable
from datetime import datetime

from keyhaul.yamlio.tree import Scalar, Timestamp

Dialect = Callable[[str], Scalar]


def _in_three_cases(words: dict[str, Scalar]) -> dict[str, Scalar]:
    return {form: value for word, value in words.items() for form in (word, word.title(), word.upper())}


_WORDS: dict[str, Scalar] = {
    "": None,
    "~": None,
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **_in_three_cases({"null": None, "true": True, "false": False}),
    **_in_three_cases({".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}),
}
YAML_1_1_BOOLEANS = _in_three_cases(
    {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}
)

_NUMBER_STARTS = frozenset("0123456789+-.")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,64}|0[oO][0-7]{1,64}|0[bB][01]{1,64}|[1-9][0-9]{0,19})")
_BARE_OCTAL = re.compile(r"[-+]?0[0-7]{0,64}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_TIMESTAMP = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:([Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,](\d+))?(Z|[-+]\d\d:\d\d)?)?", re.ASCII
)


def sops_dialect(text: str) -> Scalar:
    """Go's yaml.v3, which sops and kustomize use."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    return parse_timestamp(text) or _number(text)


def kubectl_dialect(text: str) -> Scalar:
    """Go's yaml.v2 on its way to JSON: `yes` is a boolean and a date stays text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return YAML_1_1_BOOLEANS.get(text, text)
    return _number(text)


def _number(text: str) -> Scalar:
    digits = re.sub(r"(?<=\d)_(?=\d)", "", text) if text[0] == "." else text.replace("_", "")
    base = 8 if _BARE_OCTAL.fullmatch(digits) else 0 if _INTEGER.fullmatch(digits) else None
    if base is not None and -(2**63) <= (integer := int(digits, base)) < 2**64:
        return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def parse_timestamp(text: str) -> Timestamp | None:
    match = _TIMESTAMP.fullmatch(text)
    if not match:
        return None
    year, month, day, separator, hour, minute, second, fraction, zone = match.groups("")
    if (separator in ("T", "t")) != bool(zone):
        return None
    try:
        moment = datetime(int(year), int(month), int(day), int(hour or 0), int(minute or 0), int(second or 0))
    except ValueError:
        return None
    fraction = f".{fraction[:9]}".rstrip("0").rstrip(".")
    return Timestamp(moment.isoformat() + fraction + ("Z" if zone[1:] in ("", "00:00") else zone))


def format_float(number: float, positional: range | None = None) -> str:
    """The shortest digits that round-trip, as Go prints them.

    An exponent is written only when the decimal exponent falls outside `positional`.
    """
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    from decimal import Decimal

    decimal = Decimal(repr(number)).normalize()
    exponent = decimal.adjusted()
    if positional is None or exponent in positional:
        return f"{decimal:f}"
    return f"{decimal.scaleb(-exponent):f}e{exponent:+03d}"


def go_prints_in_full(value: object) -> bool:
    """Helm reads every number of a values file as a float, and a template prints a million as 1e+06."""
    return not isinstance(value, int | float) or value == 0 or 1e-4 <= abs(value) < 1e6
