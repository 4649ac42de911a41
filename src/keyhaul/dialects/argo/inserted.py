"""A generator's secret that a template puts, as it is, into text which is then read as YAML."""

import re
from collections.abc import Mapping
from typing import Any

from keyhaul.build.choices import Choices, Readings, Result
from keyhaul.errors import InputError, KeyPath
from keyhaul.masking.decoys import at
from keyhaul.yamlio.objects import dump_values, leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_IS_YAML = at(
    *(
        f"spec.{source}.{field}"
        for source in ("source", "sources.*")
        for field in ("helm.values", "kustomize.patches.*.patch")
    )
)
_MARKER = "keyhaulinsertedsecret"


def with_secrets_as_chosen(
    value: Any, secrets: Mapping[str, str], choices: Choices, path: KeyPath = ()
) -> Any:
    """`value` is a filled template, or a filled templatePatch. `secrets` are parameters, by name."""
    if isinstance(value, dict):
        return {
            key: with_secrets_as_chosen(each, secrets, choices, (*path, key)) for key, each in value.items()
        }
    if isinstance(value, list):
        return [
            with_secrets_as_chosen(each, secrets, choices, (*path, index)) for index, each in enumerate(value)
        ]
    if not isinstance(value, str) or (path and not _IS_YAML(path)):
        return value
    # All are taken out before the text is read, so that one cannot spoil the reading of another.
    text, inserted = value, dict[str, tuple[str, str]]()
    for name, secret in sorted(secrets.items(), key=lambda each: -len(each[1])):
        marker = f"{_MARKER}{len(inserted)}x"
        if secret in text and not _is_plain(secret):
            text, inserted[marker] = text.replace(secret, marker), (name, secret)
    if not inserted or (marked := _read(text)) is None:
        return value
    stored, altered = _put_back(marked, {marker: each[1] for marker, each in inserted.items()}), _read(value)
    if stored == altered:
        return value
    names = [name for name, _ in inserted.values()]
    readings = Readings(dump_values(stored), value, Result.STORED if altered is None else None)
    return choices.pick(names, readings, f"the parameter {', '.join(names)}", "its text is read as YAML")


def _is_plain(secret: str) -> bool:
    """Its text survives, as that of `3` or `true` does."""
    read = _read(f"key: {secret}") if re.fullmatch(r"[\w.-]+", secret) else None
    return read is not None and [scalar_text(each) for _, each in leaves(read)] == [secret]


def _read(text: str) -> Any:
    """None unless it is a map or a list."""
    try:
        documents = [to_object(tree) for tree in parse_yaml(text, kubectl_dialect)]
    except InputError:
        return None
    return documents[0] if len(documents) == 1 and isinstance(documents[0], dict | list) else None


def _put_back(value: Any, secrets: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {_put_back(key, secrets): _put_back(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_put_back(each, secrets) for each in value]
    for marker, secret in secrets.items() if isinstance(value, str) else ():
        value = value.replace(marker, secret)
    return value
