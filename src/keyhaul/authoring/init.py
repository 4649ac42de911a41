"""A first age key, and a .sops.yaml that encrypts to it. Nothing that exists is changed."""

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
_KEEP_IT = "keyhaul never overwrites it; move it away, or name another key file in SOPS_AGE_KEY_FILE"


@dataclass(frozen=True)
class Initialised:
    key_file: Path
    made_key: bool
    recipient: str
    config: Path
    made_config: bool
    warnings: list[KeyhaulError]

    def cluster_commands(self, namespace: str) -> list[str]:
        create = f"kubectl -n {shlex.quote(namespace)} create secret generic keys"
        path = str(self.key_file)
        if re.search('[=,"\r\n]', path):  # --from-file gives these a meaning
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
    recipient, warnings = _recipient_of(key_file)
    config = _config_above(folder) or folder / CONFIG_NAME
    made_config = _create(config, _CONFIG.format(recipient=recipient), private=False)
    if not made_config:
        warnings += _config_warnings(config, recipient)
    return Initialised(key_file, made_key, recipient, config, made_config, warnings)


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


def _recipient_of(path: Path) -> tuple[str, list[KeyhaulError]]:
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
    # Only a comment gives the public half of a post-quantum or a plugin's key.
    recipients = [each.recipient for each in identities if each.recipient]
    recipients += [found.decode() for found in _PUBLIC_KEY.findall(file.data)]
    if not identities or not recipients:
        raise SetupError("the file holds no age key whose public key is known", file=name, hint=_KEEP_IT)
    warnings: list[KeyhaulError] = []
    if len(identities) > 1:
        message = (
            f"the file holds {len(identities)} keys, and the command below gives the cluster all of them"
        )
        warnings.append(SetupError(message, file=name, hint="give it a file with only the one that it needs"))
    if mode & 0o077:
        hint = f"chmod 600 {shlex.quote(name)}"
        warnings.append(SetupError("other users have access to the key", file=name, hint=hint))
    return recipients[0], warnings


def _config_above(folder: Path) -> Path | None:
    """One higher up in the same work tree, which a new one would hide."""
    start, found = folder.resolve(), None
    for above in (start, *start.parents):
        if not found and os.path.lexists(above / CONFIG_NAME):
            found = above / CONFIG_NAME
        if os.path.lexists(above / ".git"):
            return found if found and found.parent != start else None
    return None


def _config_warnings(config: Path, recipient: str) -> list[KeyhaulError]:
    try:
        rules = read_config(config).rules
    except KeyhaulError as error:
        return [error]
    if any(key.name == recipient for rule in rules for group in rule.groups for key in group):
        return []
    hint = f"add {recipient} to its rules; someone who can decrypt then runs `keyhaul rekey`"
    return [InputError("no rule encrypts to your key", file=str(config), hint=hint)]
