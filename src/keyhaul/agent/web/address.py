"""Addresses are queries on the page's one route. So no name is ever a path, and any prefix will do."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, quote

from keyhaul.problems import storable

Query = Mapping[str, str]


def address(**parts: object) -> str:
    """Relative. Empty parts are left out."""
    given = {name: storable(str(value)) for name, value in parts.items() if value}
    return "?" + "&".join(f"{name}={quote(value, safe='/:@')}" for name, value in given.items())


def parsed(query: str) -> Query:
    """Bytes that are not UTF-8 come out as a report spells them."""
    return {name: storable(value) for name, value in parse_qsl(query, errors="surrogateescape")}
