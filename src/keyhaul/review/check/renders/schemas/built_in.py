"""The schemas of Kubernetes' own kinds, in the form that a CRD gives its own.

In the table, `name!` is a required field. A type is a word or another row, after `[]` for a list and `{}` for
a map, and before `=A|B` for an enum. `python -m tests.support.schema_table` derives it from the API server.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from keyhaul.review.check.renders.schemas.releases import NEWER_FIELDS, NEWER_VALUES

Schema = dict[str, Any]

TABLE = Path(__file__).with_name("built_in.json")
QUANTITY = "x-keyhaul-quantity"
_WORDS: dict[str, Schema] = {
    "any": {"x-kubernetes-preserve-unknown-fields": True},
    "int-or-string": {"x-kubernetes-int-or-string": True},
    "quantity": {QUANTITY: True},
    **{word: {"type": word} for word in ("string", "integer", "number", "boolean")},
}


class BuiltIn(NamedTuple):
    kinds: dict[tuple[str, str], Schema]
    """By apiVersion and kind."""
    metadata: Schema


@cache
def built_in() -> BuiltIn:
    table = json.loads(TABLE.read_bytes())
    types: dict[str, Schema] = {name: {"type": "object"} for name in table["types"]} | _WORDS

    def expanded(spec: str) -> Schema:
        if spec.startswith("[]"):
            return {"type": "array", "items": expanded(spec[2:])}
        if spec.startswith("{}"):
            return {"type": "object", "additionalProperties": expanded(spec[2:])}
        name, _, values = spec.partition("=")
        # To Go, an empty string is a field that was left out.
        return {**types[name], "enum": ["", *values.split("|")]} if values else types[name]

    for name, fields in table["types"].items():
        types[name]["properties"] = {key.rstrip("!"): expanded(spec) for key, spec in fields.items()}
        types[name]["required"] = [key[:-1] for key in fields if key.endswith("!")]
    for name, keys in NEWER_FIELDS.items():
        types[name]["properties"] |= dict.fromkeys(keys, _WORDS["any"])
    for (name, key), values in NEWER_VALUES.items():
        types[name]["properties"][key]["enum"] += values
    kinds = {tuple(kind.split()): types[name] for kind, name in table["kinds"].items()}
    return BuiltIn(kinds, types["meta.v1.ObjectMeta"])
