"""Reads a spec into a Struct, and names the fields that the Struct does not have."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from keyhaul.durations import parse_duration
from keyhaul.errors import InputError

# There is nothing to honour: a sync looks at everything each time.
_WITHOUT_MEANING = ("interval", "persistentClient", "helmVersion")


class Spec(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    pass


class NamedObject(Spec, frozen=True):
    name: str
    kind: str = ""
    namespace: str = ""
    api_version: str = ""


S = TypeVar("S", bound=Spec)


def read_spec(written: Any, shape: type[S]) -> tuple[S, list[str]]:
    written = _without_nulls(written or {})
    try:
        spec = msgspec.convert(written, shape)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$")
        what = re.sub(r"(Invalid (?:enum )?value).*", r"\1", what)  # the value may be a secret
        raise InputError(what, key_path=("spec" + where.rstrip("`"),)) from None
    return spec, list(_unknown(written, spec, "spec"))


def seconds(text: str, default: float) -> float:
    if not text:
        return default
    if (parsed := parse_duration(text)) is None:
        raise InputError("a timeout is not a duration such as 30s or 1m30s", key_path=("spec",))
    return parsed


def _without_nulls(value: Any) -> Any:
    """As the API server drops them. In `values`, a null has a meaning."""
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if each is not None}
        return {
            key: each if key in ("values", "patchesStrategicMerge", "patch") else _without_nulls(each)
            for key, each in kept.items()
        }
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _unknown(written: Any, parsed: Any, path: str) -> Iterator[str]:
    if isinstance(parsed, Spec):
        known = dict(zip(parsed.__struct_encode_fields__, parsed.__struct_fields__, strict=True))
        for key, value in written.items():
            if key in known:
                yield from _unknown(value, getattr(parsed, known[key]), f"{path}.{key}")
            elif key not in _WITHOUT_MEANING and value not in (False, {}, [], "generic"):
                yield f"{path}.{key}"
    elif isinstance(parsed, tuple):
        for index, pair in enumerate(zip(written, parsed, strict=True)):
            yield from _unknown(*pair, f"{path}[{index}]")
