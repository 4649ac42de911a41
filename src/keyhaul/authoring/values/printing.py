"""A decrypted file, or a part of it, in any of sops's formats or as variables."""

import math
import re
from dataclasses import dataclass

from keyhaul.authoring.plaintext.parse import format_of
from keyhaul.authoring.trees import with_values
from keyhaul.authoring.values.paths import ValuePath, document_at, find
from keyhaul.errors import InputError, KeyPath, located
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.container import Format, format_plaintext
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.envelope import to_bytes
from keyhaul.secrets.sops.ini import parse_ini
from keyhaul.secrets.sops.json_writer import format_json
from keyhaul.secrets.sops.yaml_writer import format_yaml_value
from keyhaul.yamlio.objects import scalar_text
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import format_float, sops_dialect
from keyhaul.yamlio.tree import MapEntry, Mapping, Node, Revealed, Scalar, Timestamp, decode


class UnfitError(InputError):
    """The format cannot hold the value."""


@dataclass(frozen=True)
class View:
    """Which part of a file is wanted, and how."""

    extract: ValuePath | None = None
    document: int | None = None
    input_type: Format | None = None
    """SOPS files tell their format, but what git-secret and git-crypt hold does not."""
    output_type: Format | None = None
    name: str | None = None
    """Stands in for the file's own."""


def printed(file: File, view: View) -> bytes:
    wanted = view.output_type or _named_format(file, view)
    if not view.extract and not view.document and wanted in (None, _format(file, view)):
        return file.data
    with located(file.path):
        source, documents = _documents(file, view)
        format = wanted or source
        if not view.extract:
            return _whole(documents, format, source)
        path = view.extract.within(documents[0], source)
        node = find(documents[0], path)
        return _whole([node], format, source) if isinstance(node, Mapping) else _part(node, format, path)


def variables(file: File, view: View) -> dict[bytes, bytes]:
    with located(file.path):
        source, documents = _documents(file, view)
        path = view.extract.within(documents[0], source) if view.extract else ()
        if not isinstance(node := find(documents[0], path), Mapping):
            raise InputError("only a map can become variables", key_path=path)
        found = {}
        for entry in node.entries():
            name, where = str(entry.key), (*path, str(entry.key))
            if isinstance(entry.value, Mapping | list):
                hint = "choose a map of plain values with --extract, or use `keyhaul exec-file`"
                raise InputError("a variable cannot hold a map or a list", key_path=where, hint=hint)
            text = _text(_bare(entry.value), source)
            if not name or "=" in name or "\0" in name + text:
                message = "a variable needs a name without =, and cannot hold a zero byte"
                raise InputError(message, key_path=where, hint="use `keyhaul exec-file`")
            found[to_bytes(name)] = to_bytes(text)
        return found


def check_shape(format: Format, document: Mapping) -> None:
    if format is Format.BINARY and not isinstance(_bare(document.get("data")), str):
        raise UnfitError("a binary file is the text under the key data, and there is none")
    for entry in document.entries() if format in (Format.DOTENV, Format.INI) else ():
        path: KeyPath = (str(entry.key),)
        members = [(path, entry.value)]
        if format is Format.INI:
            if not isinstance(entry.value, Mapping):
                hint = "the keys above the first section are in the one called DEFAULT"
                raise UnfitError("INI holds values only in sections", key_path=path, hint=hint)
            members = [((*path, str(each.key)), each.value) for each in entry.value.entries()]
        for where, value in members:
            if isinstance(value, Mapping | list):
                raise UnfitError(f"{format.value} cannot hold a map or a list here", key_path=where)
            if re.search(r"\A#|[=\n]" if format is Format.DOTENV else r"\A[#;\[]|\n", str(where[-1])):
                raise UnfitError(f"{format.value} cannot hold this key", key_path=where)


def _is_sops(file: File) -> bool:
    return any(each.scheme == "sops" for each in file.decryptions)


def _format(file: File, view: View) -> Format:
    if _is_sops(file):
        return file.sops_format or Format.BINARY
    return view.input_type or format_of((view.name or file.path).removesuffix(".secret"))


def _named_format(file: File, view: View) -> Format | None:
    """Ciphertext in JSON may stand for any of three formats, and its name tells which."""
    if view.name and _is_sops(file) and file.sops_format in (None, Format.JSON):
        return named if (named := format_of(view.name)) in (Format.JSON, Format.YAML) else None
    return None


def _documents(file: File, view: View) -> tuple[Format, list[Mapping]]:
    format = _format(file, view)
    if file.sops_format:
        documents = file.sops_trees
    elif format is not Format.BINARY:
        documents = _parsed(decode(file.data), format)
    elif _is_sops(file) or view.input_type:
        documents = [Mapping([MapEntry("data", file.data.decode(errors="surrogateescape"))])]
    else:
        raise InputError("the file's name does not tell its format", hint="pass --input-type")
    return format, [document_at(documents, view.document)] if view.document else documents


def _parsed(text: str, format: Format) -> list[Mapping]:
    if format is Format.INI:
        return [parse_ini(text)]
    if format is Format.DOTENV:
        document = parse_dotenv(text)
        for entry in document.entries():
            if re.search(r"\s", str(entry.key)) or re.search(r"""\A["']|\s#|\r""", str(entry.value)):
                raise InputError(
                    "programs differ on what quotes, spaces, comments and `export` mean in this line",
                    line=entry.line,
                    hint="let a shell read it: keyhaul exec-file FILE 'set -a; . {}; COMMAND'",
                )
        return [document]
    trees = [parse_json(text)] if format is Format.JSON else parse_yaml(text, sops_dialect)
    documents = [tree for tree in trees if isinstance(tree, Mapping)]
    if not documents or len(documents) < sum(tree is not None for tree in trees):
        raise InputError("the file does not hold a map")
    return documents


def _whole(documents: list[Mapping], format: Format, source: Format) -> bytes:
    if format is not Format.YAML and len(documents) > 1:
        if any(each.entries() for each in documents[1:]):
            message = f"the file has {len(documents)} documents, and {format.value} holds one"
            raise UnfitError(message, hint="choose one with --document")
        documents = documents[:1]
    check_shape(format, documents[0])
    if format in (Format.DOTENV, Format.INI):
        documents = [with_values(documents[0], lambda _, value: _text(value, source))]
    elif format is Format.JSON:
        with_values(documents[0], _for_json)
    return format_plaintext(format, documents)


def _part(node: Node, format: Format, path: KeyPath) -> bytes:
    """As in sops, text is printed bare, and only YAML ends other values with a newline."""
    if isinstance(value := _bare(node), str):
        return to_bytes(value)
    if format is Format.YAML:
        return to_bytes(format_yaml_value(node))
    if format is not Format.JSON and isinstance(node, list):
        raise UnfitError(f"{format.value} cannot hold a list", key_path=path)
    with_values(Mapping([MapEntry(str(path[-1]), node)]), _for_json, path[:-1])
    return to_bytes(format_json(node).removesuffix("\n"))


def _for_json(path: KeyPath, value: Scalar) -> Scalar:
    if isinstance(value, float) and not math.isfinite(value):
        raise UnfitError("JSON has no NaN or Infinity", key_path=path)
    return value


def _bare(node: Node) -> Scalar:
    return node.value if isinstance(node, Revealed) else None if isinstance(node, Mapping | list) else node


def _text(value: Scalar, source: Format) -> str:
    """Most releases of sops store each number of JSON as a float, yet the port 5432 is not 5432.0."""
    if isinstance(value, float) and source is Format.JSON and value.is_integer():
        return format_float(value)
    if isinstance(value, float) and math.isfinite(value):
        text = format_float(value, range(-4, 6)).upper()
        return text if "." in text or "E" in text else f"{text}.0"
    if isinstance(value, Timestamp):
        return value.text
    return "" if value is None else scalar_text(value)
