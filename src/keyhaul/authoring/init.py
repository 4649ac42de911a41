"""A first age key, and a .sops.yaml that encrypts to it. Nothing that exists is changed."""

import codecs
import os
import re
import shlex
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyrage

from keyhaul.errors import InputError, KeyhaulError, SetupError
from keyhaul.secrets.keys.age.identities import parse_identities
from keyhaul.secrets.keys.age.provider import standard_key_file
from keyhaul.secrets.keys.keyfiles import KeyKind, read_key_file
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, read_config

# No path_regex names secrets: `keyhaul check` would expect every file that it matches to be encrypted.
_CONFIG = """\
# Read by keyhaul and sops. The first rule that matches a file's path applies.
creation_rules:
  # Manifests: the data of a Secret and the values of a HelmRelease. Kinds and names stay readable.
  - path_regex: \\.(ya?ml|json)$
    encrypted_regex: ^(data|stringData|values)$
    age: &recipients
      - {recipient}
  # Any other file: every value.
  - age: *recipients
"""
_PUBLIC_KEY = re.compile(rb"(?im)^#\s*(?:public key|recipient): *(age1[a-z0-9]+)\s*$")
# grep reads this too.
_IDENTITY = "AGE-(SECRET-KEY|PLUGIN)-[A-Z0-9-]+"
_KEEP_IT = "keyhaul never overwrites it; move it away, or name another key file in SOPS_AGE_KEY_FILE"


@dataclass(frozen=True)
class Initialised:
    key_file: Path
    made_key: bool
    recipient: str
    config: Path
    made_config: bool
    warnings: list[KeyhaulError]
    position: int | None
    """Of the key among those of its file, from 1. None if it is the only one."""

    def cluster_commands(self, namespace: str) -> list[str]:
        create = f"kubectl -n {shlex.quote(namespace)} create secret generic keys"
        path = str(self.key_file)
        if self.position:
            pick = f"grep -aoE '{_IDENTITY}' {shlex.quote(path)} | sed -n {self.position}p"
            create, source = f"{pick} | {create}", "--from-file=cluster.agekey=/dev/stdin"
        elif re.search('[=,"\r\n]', path):  # --from-file gives these a meaning
            source = f"--from-file=cluster.agekey=/dev/stdin < {shlex.quote(path)}"
        else:
            source = shlex.quote(f"--from-file=cluster.agekey={path}")
        # `keyhaul sync` may have made the namespace, and then a plain `create` fails.
        ensure = f"kubectl create namespace {shlex.quote(namespace)} --dry-run=client -o yaml"
        return [f"{ensure} | kubectl apply --server-side -f -", f"{create} {source}"]


def initialise(folder: Path) -> Initialised:
    if not os.access(f"{folder}/", os.F_OK):
        raise InputError("there is no such folder", file=str(folder))
    named = os.environ.get("SOPS_AGE_KEY_FILE")
    key_file = (Path(named) if named and os.access(named, os.F_OK) else standard_key_file()).absolute()
    made_key = _create(key_file, _new_key(), private=True)
    positions, warnings = _keys_of(key_file)
    config = _config_above(folder) or folder / CONFIG_NAME
    recipient = next(iter(positions))
    made_config = _create(config, _CONFIG.format(recipient=recipient), private=False)
    if not made_config:
        recipient, problems = _named_in(config, list(positions))
        warnings += problems
    return Initialised(key_file, made_key, recipient, config, made_config, warnings, positions[recipient])


def _new_key() -> str:
    identity = pyrage.x25519.Identity.generate()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return f"# created: {now}\n# public key: {identity.to_public()}\n{identity}\n"


def _create(path: Path, text: str, *, private: bool) -> bool:
    """False if the name is taken. A link makes the file appear whole, and cannot replace another."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not private:
            with path.open("x") as stream:
                stream.write(text)
            return True
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
            draft.write(text)
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        if isinstance(error, FileExistsError) and os.path.lexists(path):
            return False
        raise SetupError(f"cannot write the file: {error.strerror}", file=str(path)) from None
    return True


def _keys_of(path: Path) -> tuple[dict[str, int | None], list[KeyhaulError]]:
    """The position of each key, by its recipient."""
    name = str(path)
    try:
        file, mode = read_key_file(path), path.stat().st_mode
        identities = parse_identities(file)
    except OSError as error:
        raise SetupError(f"cannot read the key: {error.strerror}", file=name, hint=_KEEP_IT) from None
    except KeyMissError as miss:
        raise SetupError(miss.reason, hint=_KEEP_IT) from None
    if file.kind is KeyKind.LOCKED_AGE:
        raise SetupError("the key has a passphrase, which a cluster cannot type", file=name, hint=_KEEP_IT)
    positions = _positions(file.data) if identities else {}
    if not positions:
        raise SetupError("the file holds no age key whose public key is known", file=name, hint=_KEEP_IT)
    warnings: list[KeyhaulError] = []
    if mode & 0o077:
        hint = f"chmod 600 {shlex.quote(name)}"
        warnings.append(SetupError("other users have access to the key", file=name, hint=hint))
    return positions, warnings


def _positions(data: bytes) -> dict[str, int | None]:
    """Native keys come first. One that is commented out is not used, but counts."""
    keys = list(re.finditer(_IDENTITY.encode(), data))
    native: dict[str, int | None] = {}
    others: dict[str, int | None] = {}
    for index, key in enumerate(keys):
        position = index + 1 if len(keys) > 1 else None
        if b"#" in data[data.rfind(b"\n", 0, key.start()) + 1 : key.start()]:
            continue
        if key[0].startswith(b"AGE-SECRET-KEY-1"):
            native.setdefault(str(pyrage.x25519.Identity.from_str(key[0].decode()).to_public()), position)
            continue
        # Only a comment gives the public half of a post-quantum or a plugin's key.
        around = data[keys[index - 1].end() if index else 0 : key.start()] if position else data
        if comments := _PUBLIC_KEY.findall(around.removeprefix(codecs.BOM_UTF8)):
            others.setdefault(comments[-1].decode(), position)
    return native | others


def _config_above(folder: Path) -> Path | None:
    """One higher up in the same work tree, which a new one would hide."""
    start, found = folder.resolve(), None
    for above in (start, *start.parents):
        if not found and os.path.lexists(above / CONFIG_NAME):
            found = above / CONFIG_NAME
        if os.path.lexists(above / ".git"):
            return found if found and found.parent != start else None
    return None


def _named_in(config: Path, recipients: list[str]) -> tuple[str, list[KeyhaulError]]:
    """The first of the user's keys that the rules encrypt to, since the cluster could use no other."""
    try:
        rules = read_config(config).rules
    except KeyhaulError as error:
        return recipients[0], [error]
    named = {key.name for rule in rules for group in rule.groups for key in group}
    if recipient := next((each for each in recipients if each in named), None):
        return recipient, []
    hint = f"add {recipients[0]} to its rules; someone who can decrypt then runs `keyhaul rekey`"
    return recipients[0], [InputError("no rule encrypts to your key", file=str(config), hint=hint)]
