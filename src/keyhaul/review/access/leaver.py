"""The keys that `--key` stands for."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.review.access.directory import Directory, Identity, identity_of, pgp_key
from keyhaul.review.access.names import is_called
from keyhaul.review.access.versions import GIT_CRYPT
from keyhaul.secrets.keys.provider import WrappedKey, in_full
from keyhaul.secrets.sops.recipients import Recipient


def check_asked(texts: Sequence[str]) -> None:
    for text in texts:
        if not text.strip():
            raise InputError("--key is empty", hint="give a public key, or its name in .sops.yaml")
        if re.search(r"SECRET-KEY|AGE-PLUGIN-|PRIVATE ?KEY", text, re.IGNORECASE):
            raise InputError("--key looks like a private key", hint="give the public one")


class Leaver:
    """In doubt it has more keys, not fewer: a name or a short ID stands for every key that fits."""

    def __init__(self, asked: Sequence[str], directory: Directory) -> None:
        self._directory = directory
        self.keys: dict[Identity, Recipient] = {}
        self.not_found: list[str] = []
        self.has_exported_key = GIT_CRYPT in asked
        """git-crypt's symmetric keys, which are handed over with no trace."""
        self.crypt_keys: set[bytes] = set()
        """Texts that they could read, and that hold such a key."""
        self._held: dict[Identity, bool] = {}
        for text in (each.strip() for each in asked if each != GIT_CRYPT):
            if not (found := self._named(text)):
                self.not_found.append(in_full(text))
            self.keys |= {identity_of(key): key for key in found}
        self._pgp = self._with_families([key for key in self.keys.values() if key.provider == "pgp"])

    def take(self, keys: Iterable[Recipient]) -> list[Recipient]:
        """Adds those of the keys that the history has, and returns the new ones."""
        new: dict[Identity, Recipient] = {}
        for key in keys:
            spellings = self._with_families([key]) if key.provider == "pgp" else [key]
            for identity, each in self._directory.keys.items():
                if identity not in self.keys and any(_is_same(own, each) for own in spellings):
                    new[identity] = each
        self.keys |= new
        self._pgp = self._with_families([key for key in self.keys.values() if key.provider == "pgp"])
        self._held.clear()
        return list(new.values())

    def may_hold(self, key: WrappedKey) -> bool:
        """Only AWS knows which key an alias stands for, and one Vault may have several addresses."""
        if key.provider == "hc_vault":
            vault_keys = (each.fields for each in self.keys.values() if each.provider == "hc_vault")
            return any(
                all(own[name] == key.text(name) for name in ("engine_path", "key_name")) for own in vault_keys
            )
        if key.provider != "kms":
            return False
        place, _, name = key.text("arn").rpartition(":")
        own = (each.fields["arn"].rpartition(":") for each in self.keys.values() if each.provider == "kms")
        return any(
            (place == other_place or not (place and other_place))
            and (name.startswith("alias/") or other.startswith("alias/"))
            for other_place, _, other in own
        )

    @property
    def has_pgp(self) -> bool:
        return bool(self._pgp)

    def _named(self, text: str) -> list[Recipient]:
        key = None
        with suppress(KeyhaulError):
            key = (
                pgp_key(text) if re.fullmatch(r"(?i)(?:0x)?[0-9a-f]{8}", text) else Recipient.recognise(text)
            )
        known = self._directory.keys.values()
        spellings = self._with_families([key]) if key and key.provider == "pgp" else [key] if key else []
        found = [each for each in known if any(_is_same(own, each) for own in spellings)]
        found += [each for each in known if each.name.lower() == text.lower()]
        found += [each.key for each in self._directory.namings if is_called(each.name, text)]
        # sops also stores an SSH key's comment, and an e-mail address in place of a fingerprint.
        return found + [each for each in known if is_called(" ".join(each.name.split()[2:]), text)]

    def _with_families(self, keys: list[Recipient]) -> list[Recipient]:
        found = {key.comparable_name: key for key in keys}
        families = [list(map(pgp_key, family)) for family in self._directory.families] if keys else []
        while related := [
            family for family in families if any(_is_same(a, b) for a in family for b in found.values())
        ]:
            families = [family for family in families if family not in related]
            found |= {key.comparable_name: key for family in related for key in family}
        return list(found.values())

    def holds(self, key: WrappedKey) -> bool:
        """A KMS key counts under any role and context."""
        recipient = Recipient.of(key)
        if (identity := identity_of(recipient)) not in self._held:
            self._held[identity] = any(_is_same(own, recipient) for own in (*self.keys.values(), *self._pgp))
        return self._held[identity]

    def holds_pgp(self, name: str) -> bool:
        return self.holds(WrappedKey("pgp", {"fp": name}))


def _is_same(one: Recipient, other: Recipient) -> bool:
    if one.provider == other.provider == "kms":
        # The replicas of a multi-region key open each other's ciphertext.
        names = {str(each.fields.get("arn")).rpartition(":")[2] for each in (one, other)}
        if len(names) == 1 and names.pop().startswith("key/mrk-"):
            return True
    return one.provider == other.provider and any(
        a.is_key_of(WrappedKey(b.provider, {"version": "", **b.fields}))
        for a, b in ((one, other), (other, one))
        if a.provider != "azure_kv" or "version" in a.fields
    )
