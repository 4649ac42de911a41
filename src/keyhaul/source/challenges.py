"""Reads WWW-Authenticate, in which a server may offer several ways to log in."""

import re

# A word with a value is a parameter of the challenge before it. A word alone begins the next.
_ITEM = re.compile(r'([^\s,="]++)(?:[ \t]*+=[ \t]*+(?:"((?>[^"\\]|\\.)*+)"?|([^\s,]*+)))?')


def challenges_in(header: str) -> dict[str, dict[str, str]]:
    """The parameters of the first challenge of each scheme. Their names are in lower case."""
    found: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in _ITEM.finditer(header):
        name, quoted, bare = item.groups()
        if quoted is None and bare is None:
            found.setdefault(name.lower(), parameters := {})
        else:
            parameters[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return found
