"""Runs an automation's messageTemplate.

Flux's data has structs that print as text, have fields and are keys of maps. JSON has no such thing. So each
is given as the text that Go prints, and the template is rewritten to look its fields up in a table.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from keyhaul.build.context import Context
from keyhaul.build.go_text import NAME, tokens
from keyhaul.dialects.argo.sets.templating import Templates
from keyhaul.dialects.argo.sets.translation import actions
from keyhaul.errors import InputError
from keyhaul.images.model import Image
from keyhaul.images.registry_logins import canonical_name
from keyhaul.model import ObjectId
from keyhaul.redact import MASK

DEFAULT = "Update from image update automation"
_TABLE, _IT = "$keyhaul_fields", "$keyhaul_struct"
_FIELDS = {
    *("APIVersion", "Kind", "Name", "Namespace"),
    *("String", "Identifier", "Repository", "Registry", "Policy"),
}


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    namespace: str


class Edit(NamedTuple):
    """Of one value. What is stored encrypted is masked already."""

    file: str
    owner: Owner
    setter: str
    old: str
    new: str
    image: Image | None
    """None if it is not to be shown."""


def message(
    context: Context, template: str, automation: ObjectId, values: dict[str, str], edits: Sequence[Edit]
) -> str:
    data = _Data()
    parameters = data.whole(automation, values, edits)
    try:
        (text,) = Templates(context, is_go=True).fill(_rewritten(template, data.table), [parameters])
    except InputError as error:
        key_path = ("spec", "git", "commit", "messageTemplate")
        raise InputError(
            "the Go template failed", key_path=key_path, details=error.details or [error.message]
        ) from None
    return str(text) if text.strip() else DEFAULT


class _Data:
    def __init__(self) -> None:
        self.table: dict[str, dict[str, str]] = {}

    def whole(self, automation: ObjectId, values: dict[str, str], edits: Sequence[Edit]) -> dict[str, Any]:
        changes = [{"OldValue": each.old, "NewValue": each.new, "Setter": each.setter} for each in edits]
        images = [self._image(each) for each in edits]
        changed_files, changed_objects = self._grouped(edits, changes)
        files, objects = self._grouped(edits, images, once=True)
        updated = {
            "Files": {file: {"Objects": each} for file, each in files.items()},
            "Objects": objects,
            "Images": list(dict.fromkeys(images)),
        }
        changed = {
            "FileChanges": changed_files,
            "Objects": changed_objects,
            "Changes": list({tuple(each.values()): each for each in changes}.values()),
            "ImageResult": updated,
        }
        own = self._name(automation.namespace, automation.name)
        return {"AutomationObject": own, "Changed": changed, "Updated": updated, "Values": values}

    def _grouped(
        self, edits: Sequence[Edit], items: Sequence[Any], *, once: bool = False
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """By file and object, and by object alone."""
        files: dict[str, dict[str, list[Any]]] = {}
        objects: dict[str, list[Any]] = {}
        for edit, item in zip(edits, items, strict=True):
            owner = self._owner(edit.owner)
            for held in (
                files.setdefault(edit.file, {}).setdefault(owner, []),
                objects.setdefault(owner, []),
            ):
                if not (once and item in held):
                    held.append(item)
        return files, objects

    def _struct(self, text: str, **fields: str) -> str:
        self.table[text] = {"String": text, **fields}
        return text

    def _name(self, namespace: str, name: str) -> str:
        return self._struct(f"{namespace}/{name}", Namespace=namespace, Name=name)

    def _owner(self, owner: Owner) -> str:
        version, kind, name, namespace = owner
        text = "{{{" + f"{version} {kind}" + "} {" + f"{name} {namespace}" + "}}}"
        return self._struct(text, APIVersion=version, Kind=kind, Name=name, Namespace=namespace)

    def _image(self, edit: Edit) -> str:
        if (image := edit.image) is None:
            return self._struct(MASK, **dict.fromkeys(_FIELDS - {"String"}, MASK))
        host, _, path = canonical_name(image.name).partition("/")
        host = "index.docker.io" if host == "docker.io" else host
        return self._struct(
            str(image),
            Identifier=image.digest or image.tag,
            Repository=path,
            Registry=host,
            Name=str(Image(f"{host}/{path}", "" if image.digest else image.tag, image.digest)),
            Policy=self._name(*edit.setter.split(":")[:2]),
        )


def _rewritten(template: str, table: dict[str, dict[str, str]]) -> str:
    """Each definition has variables of its own, so each gets the table."""
    declaration = f"{_TABLE} := fromJson {json.dumps(json.dumps(table))}"
    parts, position, is_needed = [], 0, False
    for action, keyword, rest in actions(template):
        name = NAME.match(rest) if keyword in ("define", "block", "template") else None
        pipeline = _with_lookups(rest[name.end() :] if name else rest)
        is_needed |= _TABLE in pipeline
        more = f" }}}}{{{{ {declaration}" if keyword in ("define", "block") else ""
        parts += [
            template[position : action.start(2)],
            f" {keyword} {name[1] if name else ''} {pipeline}{more} ",
        ]
        position = action.end(2)
    return "".join([f"{{{{ {declaration} }}}}", *parts, template[position:]]) if is_needed else template


def _with_lookups(pipeline: str) -> str:
    words: list[str] = []
    opened: list[int] = []
    for token in tokens(pipeline):
        if token["mark"] == "(":
            opened.append(len(words))
        if (value := token["base"]) is None:
            words.append(token["literal"] or token["mark"])
            continue
        if value == ")" and opened:
            start = opened.pop()
            value, words[start:] = " ".join([*words[start:], ")"]), []
        for field in token["fields"].split(".")[1:]:
            if field in _FIELDS:
                value = f"(or (get {_TABLE} (toString ({_IT} := {value or '.'}))) {_IT})"
            value += f".{field}"
        words.append(value)
    return " ".join(words)
