"""The part of a file that holds one image, in each form that Image Updater writes."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from keyhaul.errors import InputError, KeyPath
from keyhaul.images.argo.naming import host_and_path, is_same_image
from keyhaul.images.argo.spec import Names
from keyhaul.images.model import Image
from keyhaul.images.workspace import Value, Workspace
from keyhaul.model import dig

_STEP = re.compile(r"((?:\\.|[^.\[\\])+)|\[([0-9]+)\]")


class Stored(NamedTuple):
    image: Image
    """With empty parts where the file has none."""
    line: int | None = None
    is_secret: bool = False


class Sheet:
    """The first document of a file that may not exist yet."""

    def __init__(self, workspace: Workspace, path: str) -> None:
        self._workspace, self.path = workspace, path

    @property
    def document(self) -> Any:
        return next(iter(self._workspace.documents(self.path)), None)

    @property
    def values(self) -> dict[KeyPath, Value]:
        found = self._workspace.values(self.path) if self.document else ()
        return {each.path: each for each in found if each.document == 0}

    def items(self, *path: str) -> list[Any] | None:
        found = dig(self.document, *path)
        return found if isinstance(found, list) else None

    def set(self, path: KeyPath, value: object) -> None:
        if (old := self.values.get(path)) is None or old.text != value:
            self._workspace.set(self.path, 0, path, value)

    def remove(self, path: KeyPath) -> None:
        self._workspace.remove(self.path, 0, path)


class Slot(ABC):
    def __init__(self, sheet: Sheet, name: str, *keys: str) -> None:
        """`name` is the image's. Two images cannot have the same `keys`."""
        self.sheet, self.name, self.keys = sheet, name, keys

    @abstractmethod
    def read(self) -> Stored: ...

    @abstractmethod
    def write(self, image: Image) -> None: ...


class _Named(Slot):
    """Holds the image under one name, or its name and its tag under two."""

    def __init__(self, sheet: Sheet, name: str, names: Names) -> None:
        super().__init__(sheet, name, names.spec or names.tag or names.name)
        self._names = names

    @abstractmethod
    def _get(self, key: str) -> Value | None: ...

    @abstractmethod
    def _put(self, key: str, text: str) -> None: ...

    def read(self) -> Stored:
        names = self._names
        if names.spec:
            whole = self._get(names.spec)
            return _stored(Image.parse(_text(whole)), whole)
        name, tag = (self._get(key) if key else None for key in (names.name, names.tag))
        return _stored(Image.parse(f":{_text(tag)}")._replace(name=_text(name)), tag, name)

    def write(self, image: Image) -> None:
        names, written = self._names, self.read().image.name
        # A chart may keep the registry under a key of its own.
        name = written if written and is_short_for(written, image.name) else image.name
        if names.spec:
            self._put(names.spec, str(image._replace(name=name)))
            return
        if names.name:
            self._put(names.name, name)
        if names.tag:
            self._put(names.tag, str(image._replace(name=""))[1:])


class HelmValues(_Named):
    def _path(self, key: str) -> KeyPath:
        steps = tuple(name.replace("\\", "") if name else int(index) for name, index in _STEP.findall(key))
        values = self.sheet.values
        return (key,) if (key,) in values and steps not in values else steps

    def _get(self, key: str) -> Value | None:
        return self.sheet.values.get(self._path(key))

    def _put(self, key: str, text: str) -> None:
        self.sheet.set(self._path(key), text)


class Inherited(NamedTuple):
    """The list that one in an override file takes the place of."""

    entries: list[Any]
    is_secret: bool

    def copy_to(self, sheet: Sheet, path: tuple[str, str]) -> list[Any]:
        """Returns the sheet's list. Without the copy, the Application would lose these entries."""
        if (own := sheet.items(*path)) is not None:
            return own
        if self.entries and self.is_secret:
            raise InputError(
                f"it would have to repeat the source's {'.'.join(path)}, which are stored encrypted",
                file=sheet.path,
                hint="write to a values file or a kustomization instead",
            )
        for index, entry in enumerate(self.entries):
            sheet.set((*path, index), entry)
        return self.entries


class Parameters(_Named):
    """Helm's parameters or a plugin's variables, in an override file."""

    def __init__(
        self, sheet: Sheet, name: str, names: Names, path: tuple[str, str], below: Inherited
    ) -> None:
        super().__init__(sheet, name, names)
        self._at, self._below = path, below

    def _index(self, key: str) -> int | None:
        found = enumerate(self.sheet.items(*self._at) or ())
        return max((index for index, each in found if dig(each, "name") == key), default=None)

    def _get(self, key: str) -> Value | None:
        index = self._index(key)
        return None if index is None else self.sheet.values.get((*self._at, index, "value"))

    def _put(self, key: str, text: str) -> None:
        entries, is_helm = self._below.copy_to(self.sheet, self._at), self._at[0] == "helm"
        if (index := self._index(key)) is None:
            entry: dict[str, object] = {"name": key, "value": text}
            self.sheet.set((*self._at, len(entries)), entry | ({"forcestring": True} if is_helm else {}))
            return
        self.sheet.set((*self._at, index, "value"), text)
        force = next((each for each in entries[index] if str(each).lower() == "forcestring"), "forcestring")
        if is_helm and entries[index].get(force) is not True:
            self.sheet.set((*self._at, index, force), True)


class OverriddenImage(Slot):
    """An entry [ORIGINAL=]IMAGE of `kustomize.images`, in an override file."""

    _AT = ("kustomize", "images")

    def __init__(self, sheet: Sheet, name: str, original: str, below: Inherited) -> None:
        super().__init__(sheet, name, original or name)
        self._original, self._below = original, below

    def _find(self) -> tuple[int, str, Image] | None:
        for index, entry in reversed(list(enumerate(self.sheet.items(*self._AT) or ()))):
            original, _, text = str(entry).rpartition("=")
            if _is_entry(
                original or Image.parse(text).name, Image.parse(text).name, self._original, self.name
            ):
                return index, original, Image.parse(text)
        return None

    def read(self) -> Stored:
        if not (found := self._find()):
            return Stored(Image(""))
        return _stored(found[2], self.sheet.values.get((*self._AT, found[0])))

    def write(self, image: Image) -> None:
        entries = self._below.copy_to(self.sheet, self._AT)
        index, original, old = self._find() or (len(entries), self._original, image)
        if is_same_image(old.name, image.name):
            image = image._replace(name=old.name)
        elif not original:
            original = old.name
        self.sheet.set((*self._AT, index), f"{original}={image}" if original else str(image))


class KustomizationImage(Slot):
    def __init__(self, sheet: Sheet, name: str, original: str) -> None:
        super().__init__(sheet, name, original or name)
        self._original = original

    def _index(self) -> int | None:
        entries = self.sheet.items("images") or []
        for index in reversed(range(len(entries))):
            name = str(dig(entry := entries[index], "name"))
            if _is_entry(name, str(dig(entry, "newName") or name), self._original, self.name):
                return index
        return None

    def read(self) -> Stored:
        if (index := self._index()) is None:
            return Stored(Image(""))
        values = self.sheet.values
        name, new_name, tag, digest = (
            values.get(("images", index, key)) for key in ("name", "newName", "newTag", "digest")
        )
        image = Image.parse(f":{_text(tag)}")._replace(name=_text(new_name) or _text(name))
        return _stored(image._replace(digest=_text(digest) or image.digest), tag, digest, new_name, name)

    def write(self, image: Image) -> None:
        parts = {"newTag": image.tag, "digest": image.digest}
        if (index := self._index()) is None:
            names = {"name": self._original or image.name, "newName": self._original and image.name}
            entry = {key: each for key, each in (names | parts).items() if each}
            self.sheet.set(("images", len(self.sheet.items("images") or ())), entry)
            return
        if not is_same_image(self.read().image.name, image.name):
            self.sheet.set(("images", index, "newName"), image.name)
        for key, text in parts.items():
            if text:
                self.sheet.set(("images", index, key), text)
            else:  # an old digest would win over the tag
                self.sheet.remove(("images", index, key))


def is_short_for(written: str, name: str) -> bool:
    return is_same_image(written, name) or host_and_path(name)[1] == written


def _is_entry(matched: str, result: str, original: str, name: str) -> bool:
    """Whether the entry that turns `matched` into `result` is this image's."""
    return matched == original if original else is_same_image(result, name) or is_same_image(matched, name)


def _text(value: Value | None) -> str:
    return value.text if value and value.text not in ("~", "null") else ""


def _stored(image: Image, *values: Value | None) -> Stored:
    found = [each for each in values if each]
    return Stored(image, found[0].line if found else None, any(each.is_secret for each in found))
