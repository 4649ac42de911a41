"""Reads a spec into a Struct, and names the fields that the Struct does not have."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from keyhaul.build.fields import Verdict, row_of
from keyhaul.build.mismatch import mismatch
from keyhaul.build.spelling import respelled
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError


class Spec(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    pass


class NamedObject(Spec, frozen=True):
    name: str
    kind: str = ""
    namespace: str = ""
    api_version: str = ""


S = TypeVar("S", bound=Spec)
_EXACT = ("project", "destination", "source", "sources", "sourceHydrator", "generators", "template")
"""The outline of a spec, by which a unit's rights and secrets are found before the spec is read."""


def read_spec(written: Any, shape: type[S], kind: str = "", where: str = "spec") -> tuple[S, list[str]]:
    """`kind` names the rows of `FIELDS` that judge what the Struct lacks. `where` is for a part of a spec.

    What is Argo CD's may be spelled in any letter case. Flux gets its specs only through the API server,
    which takes one spelling.
    """
    if "argo" in shape.__module__.split("."):
        written = respelled(written, shape, _EXACT if where == "spec" else ())
    written = _without_nulls(written or {})
    try:
        spec = msgspec.convert(written, shape)
    except msgspec.ValidationError as error:
        what, place, hint = mismatch(error, shape)
        raise InputError(what, key_path=(where + place,), hint=hint) from None
    unknown = []
    for path, value in _unread(written, spec, where):
        if (row := row_of(kind, path)) is None or row.verdict is Verdict.HONOURED:
            unknown.append(path)
        elif row.verdict is Verdict.STOPS and value:
            raise unsupported(kind, path)
    return spec, unknown


def unsupported(kind: str, path: str) -> InputError:
    row = row_of(kind, path)
    assert row
    why, _, hint = row.why.partition("; ")
    return InputError(f"not supported: {why}", key_path=(path,), hint=hint or None)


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


def _unread(written: Any, parsed: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(parsed, Spec):
        known = dict(zip(parsed.__struct_encode_fields__, parsed.__struct_fields__, strict=True))
        for key, value in written.items():
            if key in known:
                yield from _unread(value, getattr(parsed, known[key]), f"{path}.{key}")
            else:
                yield f"{path}.{key}", value
    elif isinstance(parsed, tuple):
        for index, pair in enumerate(zip(written, parsed, strict=True)):
            yield from _unread(*pair, f"{path}[{index}]")
