"""Sets or removes one value of a SOPS file. The data key and every other ciphertext stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.authoring.exposure import refuse_exposure
from keyhaul.authoring.on_disk import check_unchanged, locked, read_regular, retired_keys
from keyhaul.authoring.opened_file import OpenedFile, data_key_of, not_sops, open_file
from keyhaul.authoring.plaintext.warnings import exposure_warnings
from keyhaul.authoring.refusals import unless_allowed
from keyhaul.authoring.trees import content, unmarked, with_values
from keyhaul.authoring.values.given import Given, Placing
from keyhaul.authoring.values.paths import MissingError, ValuePath, document_at, find, has
from keyhaul.authoring.values.printing import check_shape
from keyhaul.authoring.values.splicing import with_value, without
from keyhaul.errors import InputError, KeyhaulError, KeyPath, located
from keyhaul.limits import check_size
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.sops.container import Format, parse_sops
from keyhaul.secrets.sops.copies import is_credential
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.envelope import seal_envelope
from keyhaul.secrets.sops.selection import Leaf, leaves_of
from keyhaul.yamlio.tree import MapEntry, Mapping, Node, Scalar


@dataclass(frozen=True)
class Target:
    file: Path
    path: ValuePath
    document: int = 1
    input_type: Format | None = None
    output_type: Format | None = None
    allow_clear: bool = False
    config: Path | None = None


@dataclass
class Outcome:
    path: KeyPath
    changed: bool = False
    warnings: list[KeyhaulError] = field(default_factory=list)


def set_value(target: Target, given: Given, opener: Opener, *, if_missing: bool = False) -> Outcome:
    with _changing(target, opener) as change:
        path, format = change.outcome.path, change.opened.file.format
        placing = Placing(given, format, target.path.is_dotted)
        value = placing.tree(change.document, path)
        if if_missing and _is_filled(change.document, path):
            return change.outcome
        if target.path.is_dotted:
            _refuse_overwriting(change.document, path)
        new = _root(with_value(change.document, path, value))
        if content(new) == content(change.document) and not change.opened.damage:
            return change.outcome
        _check_place(new, path, format)
        change.outcome.warnings += [*placing.warnings, *change.left_in_clear(new, given.is_secret)]
        change.outcome.warnings += _overridden(new, path)
        sealed = _sealed(value, path, AESGCM(change.opened.data_key))
        change.save(new, _root(with_value(change.stored, path, sealed)))
        change.outcome.warnings += retired_keys(target.file, change.opened.file, target.config)
        return change.outcome


def unset_value(target: Target, opener: Opener, *, missing_ok: bool = False) -> Outcome:
    with _changing(target, opener) as change:
        path, file = change.outcome.path, change.opened.file
        try:
            find(change.document, path)
        except MissingError as error:
            if missing_ok:
                return change.outcome
            error.hint = "to accept that, pass --idempotent"
            raise
        new, stored = (
            _root(without(each, path, file.metadata.rule)) for each in (change.document, change.stored)
        )
        check_shape(file.format, new)
        change.save(new, stored)
        return change.outcome


class _Change:
    def __init__(self, target: Target, before: bytes, opened: OpenedFile) -> None:
        self._target, self._before, self.opened = target, before, opened
        self._rule = opened.file.metadata.rule
        self.document = document_at(opened.documents, target.document)
        self.stored = document_at(opened.file.documents, target.document)
        self.outcome = Outcome(target.path.within(self.document, opened.file.format))

    def left_in_clear(self, new: Mapping, is_secret: bool) -> list[KeyhaulError]:
        """Each is at least a warning. What is likely to be a secret is refused."""
        rule, path = self._rule, self.outcome.path
        known = {(leaf.path, leaf.value) for leaf in leaves_of(self.document, rule) if not leaf.selected}
        clear = [
            leaf
            for leaf in leaves_of(new, rule)
            if not leaf.selected and (leaf.path, leaf.value) not in known
        ]
        of_secrets = {each.key_path for each in exposure_warnings(new, rule)} if clear else set()
        is_marked_public = rule.name.startswith("unencrypted")
        leaks: list[KeyhaulError] = []
        notes: list[KeyhaulError] = []
        for leaf in clear:
            _check_clear_number(leaf, self.opened.file.format)
            is_leak = leaf.path in of_secrets or is_credential(leaf.path) or is_credential(path)
            message = f"the file's {rule.name} leaves this value in clear"
            problem = InputError(message, key_path=leaf.path, hint=f"the rule is {rule.pattern}")
            (leaks if is_secret or (is_leak and not is_marked_public) else notes).append(problem)
        allowed = self._target.allow_clear
        return [*unless_allowed(leaks, allowed), *([] if allowed else notes)]

    def save(self, new: Mapping, stored: Mapping) -> None:
        """`stored` has the envelopes in the order of `new`, so that equal values do not swap theirs."""
        opened, target, index = self.opened, self._target, self._target.document - 1
        documents, envelopes = list(opened.documents), list(opened.file.documents)
        documents[index], envelopes[index] = new, stored
        told = {each.key_path for each in self.outcome.warnings}
        leaks = refuse_exposure(opened.documents, documents, self._rule, target.allow_clear, only_new=True)
        self.outcome.warnings += [each for each in leaks if each.key_path not in told]
        earlier = replace(opened.file, documents=envelopes)
        data = seal(earlier.format, documents, earlier.block, opened.data_key, earlier)
        check_size(f"{target.file}, once encrypted", len(data))
        check_unchanged(target.file, self._before)
        replace_file(target.file, data, keep_mode=True)
        self.outcome.changed = True
        if opened.damage:
            self.outcome.warnings.append(KeyhaulError(f"mended: {opened.damage.message}"))


@contextmanager
def _changing(target: Target, opener: Opener) -> Iterator[_Change]:
    name = str(target.file)
    with located(name), locked(target.file):
        before = read_regular(target.file)
        if not (file := parse_sops(before, f"a.{target.input_type.value}" if target.input_type else name)):
            raise not_sops(before, name)
        if target.output_type not in (None, file.format):
            hint = "leave out --output-type; to convert the file, decrypt it and encrypt it anew"
            raise InputError(f"the file is stored as {file.format.value}, and keeps its format", hint=hint)
        opened = open_file(file, data_key_of(file, opener.keyring), ignore_mac=opener.ignore_mac)
        change = _Change(target, before, replace(opened, documents=[*map(unmarked, opened.documents)]))
        yield change
    change.outcome.warnings[:] = [each.at(name) for each in change.outcome.warnings]


def _is_filled(document: Mapping, path: KeyPath) -> bool:
    """To the cluster a Secret's `data` and `stringData` are one map, in which `stringData` wins."""
    places = [path]
    if document.get("kind") == "Secret" and len(path) == 2 and path[0] in ("data", "stringData"):
        places.append(("stringData" if has(document.get("stringData"), path[1]) else "data", path[1]))
    for place in places:
        with suppress(MissingError):
            if content(find(document, place)) not in (None, content("")):
                return True
    return False


def _refuse_overwriting(document: Mapping, path: KeyPath) -> None:
    """In `tls.crt` the dot may be meant as a part of the key, and the value of `tls` would be lost."""
    with suppress(MissingError):
        for length in range(1, len(path)):
            if not isinstance(find(document, path[:length]), Mapping | list | None):
                hint = r"unset it first; or, if the dot is part of a key, write it as \."
                raise InputError("this is a value, and has no keys", key_path=path[:length], hint=hint)


def _overridden(document: Mapping, path: KeyPath) -> Iterator[KeyhaulError]:
    is_data = document.get("kind") == "Secret" and len(path) == 2 and path[0] == "data"
    if is_data and has(document.get("stringData"), path[1]):
        message = "stringData has this key too, and the cluster takes that value"
        yield KeyhaulError(message, key_path=path, hint="unset it there")


def _check_place(document: Mapping, path: KeyPath, format: Format) -> None:
    if str(path[0]).startswith("sops_") if format is Format.DOTENV else path[0] == "sops":
        raise InputError("sops keeps this name for its metadata", key_path=path[:1])
    if format is Format.BINARY and path != ("data",):
        raise InputError("the file was encrypted whole, and its only key is data", key_path=path)
    check_shape(format, document)


def _check_clear_number(leaf: Leaf, format: Format) -> None:
    if format is Format.JSON and type(leaf.value) is int and abs(leaf.value) > 2**53:
        message = "some releases of sops round this integer, and would then find the MAC wrong"
        raise InputError(message, key_path=leaf.path, hint="quote it")


def _sealed(value: Node, path: KeyPath, cipher: AESGCM) -> Node:
    def sealed(below: KeyPath, leaf: Scalar) -> Node:
        return leaf if leaf in (None, "") else seal_envelope(leaf, cipher, context_of((*path, *below[1:])))

    return with_values(Mapping([MapEntry("value", value)]), sealed).get("value")


def _root(node: Node) -> Mapping:
    assert isinstance(node, Mapping)
    return node
