"""The encrypted files that `rekey` leaves as they are, and which of them make it fail.

Whoever takes a key out of the rules must not be told of success while a file still opens with that key.
"""

import re
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.sops.alignment import missing_and_extra
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, Config, CreationRule
from keyhaul.secrets.sops.recipients import Recipient

_KEY_IN_TEXT = re.compile(rb"""\b(?:recipient|fp|arn|resource_id)\\?["']? ?[:=] ?\\?["']?([\w:/.-]{16,})""")
_GIT_CRYPT = "git-crypt encrypts it, and has no way to change its key"
_GIT_SECRET = "an OpenPGP message; for git-secret, run `git secret removeperson`, then `git secret hide`"

Removed = Set[Recipient]
"""The keys that this run takes out of other files."""


class NotRekeyedError(KeyhaulError):
    code = "not-rekeyed"


@dataclass(frozen=True, repr=False)
class PassedOver:
    path: Path
    reason: str
    fails: Callable[[Removed], bool] = lambda _: False
    hint: str | None = None

    @property
    def error(self) -> NotRekeyedError:
        return NotRekeyedError(f"not re-keyed: {self.reason}", file=str(self.path), hint=self.hint)


def without_rule(path: Path, reason: str) -> PassedOver:
    """Nothing says who should be able to open it."""
    hint = f"give it a rule in {CONFIG_NAME}, which may name the keys that it has, or choose a narrower DIR"
    return PassedOver(path, reason, lambda _: True, hint)


def unread(path: Path, reason: str) -> PassedOver:
    """Files of the repository that may be SOPS files, with any keys."""
    return PassedOver(path, reason, lambda _: True)


def of_git_crypt(path: Path) -> PassedOver:
    return PassedOver(path, _GIT_CRYPT, _has_pgp_key, "a removed OpenPGP key may still open it")


def of_git_secret(path: Path) -> PassedOver:
    return PassedOver(path, _GIT_SECRET, _has_pgp_key, "a removed OpenPGP key may still open it")


def unlisted(path: Path, reason: str, sops: SopsFile, rule: CreationRule | None) -> PassedOver:
    """It may be a stranger's, as in a package. It is the team's if it shares a key with its rule."""

    def fails(removed: Removed) -> bool:
        with suppress(KeyhaulError):
            keys = [key for group in sops.metadata.groups for key in group]
            surplus = missing_and_extra(sops.metadata, rule)[1] if rule else []
            return 0 < len(surplus) < len(keys) or any(old.is_key_of(key) for old in removed for key in keys)
        return False

    return PassedOver(path, reason, fails, "it has a key that the rules do not give it")


def with_ciphertext(
    path: Path, reason: str, data: bytes, inner: Sequence[SopsFile], config: Config | None
) -> PassedOver:
    """A SOPS file that was pasted into another can be cut out again, and opened."""
    ruled = [key for rule in (config.rules if config else ()) for group in rule.groups for key in group]
    named = " ".join(key.name for key in ruled).lower()
    in_text = {key.decode().lower() for key in _KEY_IN_TEXT.findall(data)}
    keys = [key for sops in inner for group in sops.metadata.groups for key in group]

    def fails(removed: Removed) -> bool:
        return (
            any(key not in named for key in in_text)
            or any(not any(each.is_key_of(key) for each in ruled) for key in keys)
            or any(old.name.lower() in in_text or any(map(old.is_key_of, keys)) for old in removed)
        )

    hint = "it has a key that no rule gives it; put that ciphertext in a file of its own, and re-key it there"
    return PassedOver(path, reason, fails, hint)


def _has_pgp_key(removed: Removed) -> bool:
    return any(key.provider == "pgp" for key in removed)
