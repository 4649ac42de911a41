"""Findings about .sops.yaml, and about clear files that it says to encrypt."""

import posixpath
import re

from keyhaul.errors import InputError
from keyhaul.review.check.clear_secrets import KUSTOMIZATIONS, documents_of
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import json_line
from keyhaul.review.check.real_values import is_reference
from keyhaul.secrets.sops.creation_rules import Configs, CreationRule
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.ini import parse_ini
from keyhaul.secrets.sops.selection import DEFAULT_RULE, leaves_of
from keyhaul.yamlio.tree import Mapping, Node, decode

_SECRECY = re.compile(
    r"secret|sops|crypt|credential|password|private|(?<![a-z])(?:enc|creds|keys?)(?![a-z])"
    r"|(?<=\.)(?:env|pem|tfvars)(?![a-z])",
    re.IGNORECASE,
)
_NAMED_AS_ENCRYPTED = re.compile(
    r"[^.][._-](?:sops|enc|encrypted)(?:\.\w+)?$|\.secrets?\.\w+$", re.IGNORECASE
)
_NEVER_SECRET = re.compile(
    r"^\.(?:git\w+|sops\.ya?ml|sourceignore|keep)$|^readme|\.(?:md|rst|pub|crt|sh|j2|tmpl|tpl|dist)$"
    r"|[._-](?:example|sample|template)(?:\.\w+)?$|\.pub\.\w+$",
    re.IGNORECASE,
)


def config_findings(configs: Configs, path: str) -> list[Finding]:
    try:
        config = configs.nearest(posixpath.dirname(path))
        problems = [rule.problem for rule in config.rules if rule.problem] if config else []
    except InputError as error:
        problems = [error]
    return [
        finding(Code.BAD_RULE, path, problem.line, problem.message, problem.hint or "correct this line")
        for problem in problems
    ]


def governing(configs: Configs, path: str) -> tuple[CreationRule, str] | None:
    """The file's rule and where it is written. A broken one has its own finding."""
    try:
        config = configs.nearest(posixpath.dirname(path))
        rule = config.rule_for(path) if config else None
    except InputError:
        return None
    return (rule, f"{config.file}:{rule.line}") if config and rule else None


def unencrypted_finding(configs: Configs, path: str, data: bytes) -> Finding | None:
    """Most rules also match files that are rightly clear, so the rule or the name must single it out."""
    name = posixpath.basename(path)
    if not data.strip() or not (found := governing(configs, path)):
        return None
    rule, place = found
    is_named = bool(_NAMED_AS_ENCRYPTED.search(name)) or name in rule.path_regex.replace("\\", "")
    # The word must be in both: `\.(yaml|env)$` says nothing of a YAML file.
    if not is_named and not any(word.lower() in rule.path_regex.lower() for word in _SECRECY.findall(path)):
        return None
    if name.lower() in KUSTOMIZATIONS or _NEVER_SECRET.search(name):
        return None
    if (line := _first_line_to_encrypt(path, data, rule, is_named)) is None:
        return None
    return finding(
        Code.UNENCRYPTED_FILE,
        path,
        line,
        f"the rule at {place} says to encrypt this file, but it is in clear",
        "encrypt it: sops encrypt -i FILE; if it was ever pushed, change the values too",
    )


def _first_line_to_encrypt(path: str, data: bytes, rule: CreationRule, is_named: bool) -> int | None:
    try:
        documents = _trees(path, data)
    except InputError:
        return None if b"{{" in data else 1
    if documents is None:
        return 1
    for document in documents:
        kind = document.get("kind") if isinstance(document, Mapping) and "apiVersion" in document else None
        # A rule for `secret` also matches an ExternalSecret, or the Namespace of a folder of that name.
        if kind == "ksops" or (kind not in (None, "Secret") and not is_named):
            continue
        for leaf in leaves_of(document, rule.selection or DEFAULT_RULE):
            is_frame = kind and leaf.path[0] in ("apiVersion", "kind", "metadata", "type")
            if leaf.selected and not is_frame and not is_reference(str(leaf.value)):
                return leaf.line or json_line(data, leaf.path)
    return None


def _trees(path: str, data: bytes) -> list[Node] | None:
    """None for a file that sops encrypts whole."""
    suffix = path.rpartition(".")[2].lower()
    if suffix in ("env", "ini"):
        return [(parse_dotenv if suffix == "env" else parse_ini)(decode(data).replace("\r\n", "\n"))]
    return documents_of(path, data) if suffix in ("yaml", "yml", "json") else None
