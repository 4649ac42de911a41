"""Label selectors in the notation of a command line."""

import re
from typing import Any

from keyhaul.model import dig

_TERM = re.compile(r"(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^()]*)\))?")


def selects(selector: str, labels: Any) -> bool:
    """One that cannot be read selects nothing."""
    terms = re.split(r",(?![^()]*\))", selector) if selector.strip() else []
    return all(_holds(each.strip(), labels) for each in terms)


def _holds(term: str, labels: Any) -> bool:
    if not (match := _TERM.fullmatch(term)):
        return False
    negated, key, comparison, one, membership, several = match.groups()
    value = dig(labels, key)
    if not (comparison or membership):
        return (value is None) == bool(negated)
    wanted = [one] if comparison else [each.strip() for each in several.split(",")]
    return not negated and (value in wanted) != (comparison == "!=" or membership == "notin")
