"""All that the repository says of keys: their names, and which OpenPGP subkeys belong together."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from keyhaul.errors import KeyhaulError
from keyhaul.review.access.names import Naming, namings_in
from keyhaul.review.access.versions import Layer, addressees_of
from keyhaul.secrets.git_secret import public_keys_in
from keyhaul.secrets.keys.keyfiles import KeyKind
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyMissError, WrappedKey
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME
from keyhaul.secrets.sops.recipients import Recipient

GIT_CRYPT_COPY = re.compile(r"(?:.*/)?\.git-crypt/keys/([^/]+)/[^/]+/([^/]+)\.gpg")
HIDDEN = "0" * 16
_KEYRING = re.compile(r"(?:.*/)?keys/pubring\.(?:kbx|gpg)~?")

Identity = tuple[str, str]


def identity_of(key: Recipient) -> Identity:
    return key.provider, key.comparable_name


def pgp_key(name: str) -> Recipient:
    return Recipient("pgp", {"fp": name.upper()})


class Directory:
    def __init__(self) -> None:
        self.keys: dict[Identity, Recipient] = {}
        self.namings: dict[Naming, None] = {}
        self.families: set[tuple[str, ...]] = set()
        """The fingerprints or IDs that are one person's. That of the primary key comes first."""
        self._shown: dict[Identity, dict[str, None]] = defaultdict(dict)
        self._owners: dict[str, str] = {}
        self._linked: dict[str, frozenset[str]] = {}

    @staticmethod
    def reads(path: str) -> bool:
        is_config = posixpath.basename(path) in (CONFIG_NAME, ".sops.yml")
        return is_config or bool(_KEYRING.fullmatch(path) or GIT_CRYPT_COPY.fullmatch(path))

    def add_file(self, path: str, data: bytes, *, is_current: bool) -> None:
        if copy := GIT_CRYPT_COPY.fullmatch(path):
            self._add_family([copy[2], *addressees_of(data)])
        elif _KEYRING.fullmatch(path):
            for block in public_keys_in(data) if ".kbx" in path else [data]:
                self._add_certificates(block, has_names=True)
        else:
            for naming in namings_in(data):
                self._add_naming(naming, is_shown=is_current)

    def add_layers(self, layers: Iterable[Layer], keyring: Keyring) -> None:
        addressees: set[str] = set()
        for layer in layers:
            addressees |= layer.addressees
            for key in (key for group in layer.sops.metadata.groups for key in group) if layer.sops else ():
                self.keys.setdefault(identity_of(recipient := Recipient.of(key)), recipient)
                if key.provider == "pgp":
                    self._add_family([recipient.comparable_name, *self.subkeys_of(key)])
        if addressees or self.families:
            self._add_own_certificates(keyring)
        for each in map(pgp_key, addressees - {HIDDEN}):
            self.keys.setdefault(identity_of(each), each)

    def subkeys_of(self, key: WrappedKey) -> frozenset[str]:
        if (message := key.text("enc")) not in self._linked:
            self._linked[message] = addressees_of(message.encode(errors="replace")) - {HIDDEN}
        return self._linked[message]

    def owner(self, key_id: str) -> str | None:
        return self._owners.get(key_id[-16:])

    def names_of(self, key: Recipient) -> list[str]:
        """Today's, or else any that it had."""
        if shown := self._shown.get(identity_of(key)):
            return list(shown)
        wrapped = WrappedKey(key.provider, key.fields)
        own = (each.name for each in self.namings if each.is_own and each.key.is_key_of(wrapped))
        return list(dict.fromkeys(filter(None, own)))

    def _add_naming(self, naming: Naming, *, is_shown: bool) -> None:
        self.keys.setdefault(identity_of(naming.key), naming.key)
        self.namings[naming] = None
        if is_shown and naming.is_own and naming.name:
            self._shown[identity_of(naming.key)][naming.name] = None

    def _add_family(self, members: Iterable[str], *, is_recipient: bool = True) -> None:
        family = tuple(each.lower() for each in members if each and each != HIDDEN)
        if family and family not in self.families:
            self.families.add(family)
            for member in family:
                self._owners.setdefault(member[-16:], family[0])
        if family and is_recipient:
            self.keys.setdefault(("pgp", family[0]), pgp_key(family[0]))

    def _add_certificates(self, block: bytes, *, has_names: bool) -> None:
        from pysequoia.packet import PacketPile, Tag

        found: list[tuple[list[str], list[str]]] = []
        with suppress(RuntimeError, OSError):
            for packet in PacketPile.from_bytes(block):
                with suppress(RuntimeError):  # a packet of an unknown kind
                    if packet.tag in (Tag.PublicKey, Tag.SecretKey):
                        found.append(([], []))
                    if found and packet.tag == Tag.UserID:
                        found[-1][1].append(packet.user_id or "")
                    elif found and packet.tag != Tag.Signature and packet.fingerprint:
                        found[-1][0].extend([packet.fingerprint, packet.key_id or ""])
        for members, users in found:
            self._add_family(members, is_recipient=has_names)
            for user in users if has_names and members else ():
                self._add_naming(Naming(pgp_key(members[0]), user), is_shown=True)

    def _add_own_certificates(self, keyring: Keyring) -> None:
        from keyhaul.secrets.keys.pgp.gpg import Gpg, users_home
        from keyhaul.secrets.keys.pgp.packets import key_blocks

        for file in keyring.files:
            for block in key_blocks(file.data) if file.kind in (KeyKind.PGP, KeyKind.PUBLIC_PGP) else ():
                self._add_certificates(block, has_names=False)
        if keyring.tries_keys and any(users_home().glob("pubring.*")):
            with suppress(KeyhaulError, KeyMissError):
                listed = Gpg(users_home(), "the keyring").call("--with-colons", "--list-keys").stdout
                for each in re.split(r"(?m)^pub:", listed.decode(errors="replace")):
                    self._add_family(re.findall(r"(?m)^fpr:+(\w+):", each), is_recipient=False)
