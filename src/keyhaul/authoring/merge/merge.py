"""Git's merge driver. Plaintext stays in memory: the result is always a whole encrypted file."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from keyhaul.authoring.exposure import exposed, newly_copied
from keyhaul.authoring.merge.keys import merge_keys
from keyhaul.authoring.merge.trees import merge_documents
from keyhaul.authoring.on_disk import read_regular
from keyhaul.authoring.opened_file import OpenedFile, data_key_of, open_file, parse_encrypted
from keyhaul.authoring.plaintext.parse import parse_plaintext
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, NoKeyError, located
from keyhaul.programs import process
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.metadata import parse_metadata

_SIDES = ("the common ancestor", "ours", "theirs")


@dataclass
class Merged:
    is_clean: bool
    conflict: KeyhaulError | None = None
    warnings: list[KeyhaulError] = field(default_factory=list)


def merge_files(
    base: Path, ours: Path, theirs: Path, name: str, marker_size: int, keyring: Keyring
) -> Merged:
    """Leaves the result in `ours`, as Git expects."""
    try:
        contents = [read_regular(path, name) for path in (base, ours, theirs)]
        files = [_parse(data, name, side) for data, side in zip(contents, _SIDES, strict=True)]
        if not files[1] and not files[2]:
            return _merge_text(base, ours, theirs, name, marker_size)
        if files[1] and files[2]:
            with located(name):
                data, merged = _merge_encrypted(files, contents[0], name, keyring)
            replace_file(ours, data, keep_mode=True)
            return merged
    except KeyhaulError as error:
        error.hint = "\n".join(
            filter(None, [error.hint, _hint(name, "nothing was merged: the file is ours")])
        )
        return Merged(False, error)
    if files[2]:
        replace_file(ours, contents[2], keep_mode=True)
    kept, clear = ("theirs", "ours") if files[2] else ("ours", "theirs")
    hint = _hint(name, f"nothing was merged: the file is {kept}", show_theirs=False)
    return Merged(False, InputError(f"{kept} is encrypted, but {clear} is not", file=name, hint=hint))


def _parse(data: bytes, name: str, side: str) -> SopsFile | None:
    with located(name, subject=side):
        return parse_encrypted(data, name)


def _merge_text(base: Path, ours: Path, theirs: Path, name: str, marker_size: int) -> Merged:
    options = [f"--marker-size={marker_size}", "-L", "ours", "-L", "base", "-L", "theirs"]
    finished = process.run(
        ["git", "merge-file", *options, "--", *map(str, (ours, base, theirs))], seconds=120
    )
    if 0 <= finished.status < 128:
        return Merged(finished.status == 0)
    return Merged(False, InputError("Git cannot merge the file", file=name, details=finished.complaint))


def _merge_encrypted(
    files: list[SopsFile | None], base_content: bytes, name: str, keyring: Keyring
) -> tuple[bytes, Merged]:
    base, ours, theirs = _open_all(files, name, keyring)
    assert ours
    assert theirs
    format = ours.file.format
    if theirs.file.format is not format:
        raise InputError(f"ours is {format.value}, but theirs is {theirs.file.format.value}")
    ancestors = base.documents if base else []
    if not base and base_content.strip():
        with located(name, subject=_SIDES[0]):
            ancestors = parse_plaintext(base_content, format, name, ours.file.metadata.rule).documents
    documents, conflicts = merge_documents(format, ancestors, ours.documents, theirs.documents)
    block, data_key, warnings = merge_keys(base, ours, theirs, keyring)
    rule = parse_metadata({**block, "lastmodified": ours.file.metadata.last_modified}).rule
    sides = [(side.documents, side.file.metadata.rule) for side in (ours, theirs)]
    if bare := exposed(sides, (documents, rule)):
        raise InputError("the merge would leave this encrypted value in clear", key_path=bare[0].path)
    if copies := newly_copied(sides, (documents, rule)):
        raise InputError(f"once merged, {copies[0].message}", key_path=copies[0].place.path)
    data = seal(format, documents, block, data_key, ours.file, theirs.file)
    conflict = InputError(
        "the two sides conflict",
        file=name,
        details=[str(each) for each in conflicts],
        hint=_hint(name, "the file has ours at these places, and all other changes of both sides"),
    )
    return data, Merged(not conflicts, conflict if conflicts else None, [each.at(name) for each in warnings])


def _open_all(files: list[SopsFile | None], name: str, keyring: Keyring) -> list[OpenedFile | None]:
    opened: list[OpenedFile | None] = [None] * len(files)
    missed: dict[int, NoKeyError] = {}
    for index, file in enumerate(files):
        try:
            with located(name, subject=_SIDES[index]):
                opened[index] = open_file(file, data_key_of(file, keyring)) if file else None
        except NoKeyError as error:
            missed[index] = error
        except IntegrityError as error:
            error.hint = "mend it on its branch with `keyhaul edit --sops-ignore-mac`" if index else None
            raise
    # A version from before the user became a recipient may have the data key of a later one.
    for index, miss in missed.items():
        for data_key in {each.data_key for each in opened if each}:
            with suppress(IntegrityError):
                opened[index] = open_file(file, data_key) if (file := files[index]) else None
        if not opened[index]:
            raise miss
    return opened


def _hint(name: str, state: str, show_theirs: bool = True) -> str:
    word = shlex.quote(f"./{name}" if name.startswith("-") else name)
    look = [f"see theirs with: git show {shlex.quote(f':3:{name}')} | keyhaul decrypt -"]
    return "\n".join([state, *look[:show_theirs], f"finish with: keyhaul edit {word} && git add {word}"])
