"""A generator's sets of parameters: how they are flattened, selected, named and joined."""

import re
from typing import Any

from keyhaul.build.go_text import spelling
from keyhaul.errors import InputError
from keyhaul.model import Object
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_SLUG_LENGTH = 50


class Texts(dict[str, Any]):
    """Go's map[string]string, in which a template finds an empty text under a missing key."""


def text_of(value: Any) -> str:
    return "<nil>" if value is None else scalar_text(value)


def flattened(parameters: Object) -> Object:
    return {".".join(map(str, path)): text_of(value) for path, value in leaves(parameters)}


def overlaid(base: Any, over: Any) -> Any:
    """Maps are merged at every depth. Anything else takes the place of what was there."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return type(base)(base | {key: overlaid(base.get(key), each) for key, each in over.items()})


def maps_in(text: str) -> list[Object]:
    found = to_object(next(iter(parse_yaml(text, kubectl_dialect)), None))
    maps = found if isinstance(found, list) else [{} if found is None else found]
    if not all(isinstance(each, dict) for each in maps):
        raise InputError("a generator's parameters must be a map or a list of maps")
    return maps


def normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def slug(name: str) -> str:
    """Of a branch. A long one is cut after a whole word."""
    spelt = re.sub(
        r"[&@]|[^\x00-\x7f]", lambda each: spelling(each[0]), re.sub("[\"'\U00010000-\U0010ffff]", "", name)
    )
    text = re.sub("[^a-z0-9]+", "-", spelt.lower()).strip("-")
    if len(text) <= _SLUG_LENGTH:
        return text
    return text[: _SLUG_LENGTH + 1].rpartition("-")[0] or text[:_SLUG_LENGTH]
