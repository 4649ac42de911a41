"""Where passing through sops would change what a YAML file says."""

import base64
from collections.abc import Iterator

from keyhaul.errors import InputError, KeyhaulError, KeyPath, format_key_path
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.secrets.sops.yaml_scalars import spell
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import YAML_1_1_BOOLEANS, sops_dialect
from keyhaul.yamlio.tree import MERGE_KEY, Node, Timestamp, decode
from keyhaul.yamlio.written import Written, written_nodes

_TYPES = {"bool": bool, "int": int, "float": int | float, "null": type(None), "timestamp": Timestamp}
_HARMLESS_TAGS = ("str", "binary", "map", "seq", "merge", "bool", "int", "null", "timestamp")
_KEEP = "quote it to keep it as it is written"


def read_yaml(data: bytes, rule: Rule) -> tuple[list[Node], list[KeyhaulError]]:
    text = decode(data)
    trees = parse_yaml(text, sops_dialect, keep_comments=True)
    warnings: list[KeyhaulError] = []
    for tree, nodes in zip(trees, written_nodes(text), strict=True):
        warnings += [warning for node in nodes for warning in (_key if node.is_key else _value)(node)]
        warnings += _clear_copies(tree, nodes, rule)
    return trees, warnings


def _problem(node: Written, message: str, hint: str | None = _KEEP) -> InputError:
    return InputError(message, line=node.line, key_path=node.path, hint=hint)


def _key(node: Written) -> Iterator[KeyhaulError]:
    if node.text is None and not node.is_alias:
        raise _problem(node, "sops allows only text as a key", "quote a value that starts with { or [")
    if node.text == MERGE_KEY and not node.is_plain:
        yield _problem(node, "sops turns the quoted key << into a merge key", None)


def _value(node: Written) -> Iterator[KeyhaulError]:
    if node.tag and node.tag not in _HARMLESS_TAGS:
        # A password that starts with ! reads as a tag, so the tag is not named.
        yield _problem(node, "sops drops the tag", "quote a value that starts with !")
    if node.anchor and node.text == "" and node.is_plain:
        yield _problem(node, "the value reads as an anchor, and is lost", "quote a value that starts with &")
    if node.text is not None:
        yield from _scalar(node, node.text)


def _clear_copies(tree: Node, nodes: list[Written], rule: Rule) -> Iterator[KeyhaulError]:
    if not any(node.is_alias for node in nodes):
        return
    holding: dict[bool, set[KeyPath]] = {True: set(), False: set()}
    for leaf in leaves_of(tree, rule):
        holding[leaf.selected].update(leaf.path[:length] for length in range(len(leaf.path) + 1))
    anchors: dict[str, KeyPath] = {}
    for node in nodes:
        if not node.anchor or node.is_key:
            continue
        if not node.is_alias:
            anchors[node.anchor] = node.path
        elif (anchor := anchors.get(node.anchor)) is not None:
            for secret, copy in ((anchor, node.path), (node.path, anchor)):
                if secret in holding[True] and secret not in holding[False] and copy in holding[False]:
                    message = f"an alias leaves a copy of {format_key_path(secret)} in clear here"
                    yield InputError(message, line=node.line, key_path=copy)


def _scalar(node: Written, text: str) -> Iterator[KeyhaulError]:
    tag, path = node.tag, node.path
    is_bare = not tag and node.is_plain
    value = sops_dialect(text) if is_bare or tag in _TYPES else text
    if tag in _TYPES and (not isinstance(value, _TYPES[tag]) or (tag != "bool" and type(value) is bool)):
        raise _problem(node, f"the value is not what its tag !!{tag} says", "remove the tag")
    if tag == "binary":
        try:
            base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise _problem(node, "a !!binary value is not base64", "remove the tag") from None
    if type(value) is int and value >= 2**63:
        raise _problem(node, "the integer is too large for sops")
    if type(value) in (int, float, Timestamp) and spell(value) != text:
        kind = "date" if isinstance(value, Timestamp) else "number"
        yield _problem(node, f"the value reads as a {kind}, and will be spelled differently when decrypted")
    elif is_bare and text in YAML_1_1_BOOLEANS and path[-2:-1] not in (("data",), ("stringData",)):
        yield _problem(
            node,
            "kubectl and Helm read the value as a boolean, but sops makes it text",
            "write true or false, or quote it",
        )
    elif "\n" in text and (text[0] == "\t" or (text[0] in " \n" and int in map(type, path))):
        yield _problem(
            node,
            "the text is stored whole, but sops may garble it in YAML: its first line starts with a blank",
            "decrypt it with keyhaul, or with sops's --output-type json",
        )
