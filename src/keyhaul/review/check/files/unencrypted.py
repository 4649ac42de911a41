"""Clear files that .sops.yaml says to encrypt.

Most rules also match files that are rightly clear, since sops is only run on chosen ones.
So something must single the file out: its name, its folder or a key that it holds.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from collections.abc import Mapping as Contents

from keyhaul.errors import InputError
from keyhaul.review.check.files.clear_secrets import KUSTOMIZATIONS, documents_of
from keyhaul.review.check.files.harmless import is_secret_at
from keyhaul.review.check.files.references import is_filled_in, names_a_secret, names_a_variable
from keyhaul.review.check.files.sops_rules import governing
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import Lines
from keyhaul.secrets.sops.creation_rules import Configs, CreationRule
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.ini import parse_ini
from keyhaul.secrets.sops.real_values import is_secret_name, without_public_keys
from keyhaul.secrets.sops.selection import DEFAULT_RULE, Leaf, leaves_of, matches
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
_DATA_FILE = re.compile(r"\.(?:ya?ml|json|env|ini)$", re.IGNORECASE)
# They are made to be committed in clear, or are what a folder of secrets needs beside them.
_HOLDS_NO_SECRET = re.compile(
    r"ksops|Namespace|Kustomization|SealedSecret|(?:Cluster)?(?:ExternalSecret|SecretStore|Role(?:Binding)?)"
    r"|ServiceAccount|CustomResourceDefinition"
)
# A rule that lists one of these says where secrets may be, not that each such value is one.
_COMMON_KEY = re.compile(r"(?i:(?:string)?data|values?|secrets?|existing.*|.*(?:key|name|ref|path|file))")
_ANY_OTHER_KEY = "zq"


def unencrypted_findings(
    configs: Configs, clear: Contents[str, bytes], encrypted: Iterable[str]
) -> Iterator[Finding]:
    rules = {
        path: found
        for path, data in clear.items()
        if (found := governing(configs, path)) and data.strip()
        if (name := posixpath.basename(path)).lower() not in KUSTOMIZATIONS and not _NEVER_SECRET.search(name)
    }
    sealed = Counter(found[1] for path in encrypted if (found := governing(configs, path)))
    unsealed = Counter(place for _, place in rules.values())
    for path, (rule, place) in rules.items():
        if line := _line_to_encrypt(path, clear[path], rule, is_exception=sealed[place] > unsealed[place]):
            yield finding(
                Code.UNENCRYPTED_FILE,
                path,
                line,
                f"the rule at {place} says to encrypt this file, but it is in clear",
                "encrypt it: keyhaul encrypt -i FILE; if it was ever pushed, change the values too",
            )


def _line_to_encrypt(path: str, data: bytes, rule: CreationRule, *, is_exception: bool) -> int | None:
    *folders, name = path.split("/")
    spelled = rule.path_regex.replace("\\", "")
    is_named = bool(_NAMED_AS_ENCRYPTED.search(name)) or name in spelled
    # The word must be in both: `\.(yaml|env)$` says nothing of a YAML file.
    has_word = any(word.lower() in spelled.lower() for word in _SECRECY.findall(path))
    named_folders = set(folders).intersection(re.findall(r"[\w-]+", spelled))
    is_set_apart = any(_SECRECY.fullmatch(each.removesuffix("s")) for each in named_folders) or (
        is_exception and not rule.selection and bool(named_folders) and not matches(rule.path_regex, name)
    )
    is_chosen = is_named or has_word or is_set_apart
    if not is_chosen and not (_DATA_FILE.search(name) and _may_hold_secret_key(data, rule)):
        return None
    try:
        documents = _trees(path, data)
    except InputError:
        return 1 if is_chosen and b"{{" not in data else None
    if documents is None:
        return None if _is_public_key(data) else 1
    for document in documents:
        kind = document.get("kind") if isinstance(document, Mapping) and "apiVersion" in document else None
        if kind == "ksops" or (not is_named and _HOLDS_NO_SECRET.fullmatch(str(kind))):
            continue
        # A rule for `secret` also matches every manifest of an app called external-secrets.
        takes_all = is_named or is_set_apart or (has_word and kind in (None, "Secret"))
        if kind == "Secret" and not takes_all:
            continue  # clear-secret says it better
        for leaf in leaves_of(document, rule.selection or DEFAULT_RULE):
            is_frame = kind and leaf.path[0] in ("apiVersion", "kind", "metadata", "type")
            if (
                leaf.selected
                and not is_frame
                and (not is_filled_in(leaf.path, str(leaf.value)) if takes_all else _is_secret(leaf, rule))
            ):
                return Lines(data).of(leaf)
    return None


def _is_public_key(data: bytes) -> bool:
    """A comment beside one may be anything, so none is allowed."""
    text = data.decode("utf-8-sig", "replace")
    return "#" not in text and not without_public_keys(f"{text}\n").strip()


def _may_hold_secret_key(data: bytes, rule: CreationRule) -> bool:
    """Spares most files their parsing."""
    keys = set(re.findall(rb"""(?<![\w.-])([\w.-]++)["']?[ \t]?[:=]""", data))
    return any(_is_secret_key(key.decode(), rule) for key in keys)


def _is_secret_key(key: str, rule: CreationRule) -> bool:
    chooser = rule.selection
    return is_secret_name(key) or bool(
        chooser
        and chooser.name.startswith("encrypted")
        and chooser.marks_key(key)
        and not chooser.marks_key(_ANY_OTHER_KEY)
        and not _COMMON_KEY.fullmatch(key)
    )


def _is_secret(leaf: Leaf, rule: CreationRule) -> bool:
    key = leaf.path[-1] if leaf.path else None
    if not isinstance(key, str) or not _is_secret_key(key, rule):
        return False
    value = str(leaf.value)
    return is_secret_at(leaf.path, value) and not (
        names_a_variable(value) or names_a_secret(leaf.path, value)
    )


def _trees(path: str, data: bytes) -> list[Node] | None:
    """None for a file that sops encrypts whole."""
    suffix = path.rpartition(".")[2].lower()
    if suffix in ("env", "ini"):
        return [(parse_dotenv if suffix == "env" else parse_ini)(decode(data).replace("\r\n", "\n"))]
    return documents_of(path, data) if suffix in ("yaml", "yml", "json") else None
