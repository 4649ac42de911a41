"""Which layers a leaver could open, with all that the whole history gave them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from keyhaul.errors import KeyhaulError
from keyhaul.review.access.directory import HIDDEN, Directory
from keyhaul.review.access.leaver import Leaver
from keyhaul.review.access.result import Because
from keyhaul.review.access.versions import GIT_CRYPT, GIT_SECRET, Layer
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.secrets.keys.keyring import Keyring


class CryptFolder(NamedTuple):
    """The users of one git-crypt key at one time."""

    users: frozenset[str]
    keys: frozenset[GitCryptKey]
    """Empty if no copy opens."""


def keys_in_copy(message: bytes, keyring: Keyring) -> list[GitCryptKey]:
    with suppress(KeyhaulError):
        return git_crypt.parse_keys(keyring.open_pgp_message(message)[0])
    return []


class _Sets:
    """Union and find."""

    def __init__(self) -> None:
        self._above: dict[Hashable, Hashable] = {}

    def find(self, member: Hashable) -> Hashable:
        while (above := self._above.get(member, member)) != member:
            self._above[member] = self._above.get(above, above)
            member = above
        return member

    def join(self, members: Sequence[Hashable]) -> None:
        for each in members[1:]:
            self._above[self.find(each)] = self.find(members[0])


class Reach:
    """A layer counts even if another around it kept the leaver out, since it may have travelled alone."""

    def __init__(
        self, leaver: Leaver, layers: Sequence[Layer], folders: Sequence[CryptFolder], directory: Directory
    ) -> None:
        self.readable: dict[Layer, Because] = {}
        self.doubts: dict[Layer, str] = {}
        self.shared: list[Layer] = []
        """The leaver is in some of their key groups, but too few."""
        self._leaver = leaver
        self._sops([each for each in layers if each.sops])
        self._git_crypt([each for each in layers if each.scheme == GIT_CRYPT], folders)
        for layer in (each for each in layers if each.scheme == GIT_SECRET):
            if any(map(leaver.holds_pgp, layer.addressees)):
                self.readable[layer] = Because.RECIPIENT
            elif leaver.has_pgp and HIDDEN in layer.addressees:
                self.doubts[layer] = "it does not say whom it is encrypted to"
            elif leaver.has_pgp and (
                strange := [key for key in layer.addressees if not directory.owner(key)]
            ):
                self.doubts[layer] = (
                    f"nothing says whose subkey {min(strange).upper()} is; give its public key with --keys"
                )

    def _sops(self, layers: list[Layer]) -> None:
        """Shares add up over versions, if they come from one splitting of the data key."""
        shares, splittings = _Sets(), _Sets()
        metadata = {layer: layer.sops.metadata for layer in layers if layer.sops}
        for each in metadata.values():
            wrapped = [[key.text("enc") for key in group] for group in each.groups]
            splittings.join([text for group in wrapped for text in group])
            for group in wrapped:
                shares.join(group)
        held: dict[Hashable, set[Hashable]] = defaultdict(set)
        own: dict[Layer, list[str]] = {}
        for layer, each in metadata.items():
            groups = (group for group in each.groups if any(map(self._leaver.holds, group)))
            own[layer] = [group[0].text("enc") for group in groups]
            for text in own[layer]:
                held[splittings.find(text)].add(shares.find(text))
        data_keys = {
            layer.key
            for layer, texts in own.items()
            if texts and max(len(texts), len(held[splittings.find(texts[0])])) >= metadata[layer].threshold
        }
        for layer, texts in own.items():
            if len(texts) >= metadata[layer].threshold:
                self.readable[layer] = Because.RECIPIENT
            elif layer.key and layer.key in data_keys:
                self.readable[layer] = Because.DATA_KEY
            elif any(self._leaver.may_hold(key) for group in metadata[layer].groups for key in group):
                self.doubts[layer] = (
                    "its key may be theirs under an alias or another address; if so, add it with --key"
                )
            elif texts:
                self.shared.append(layer)

    def _git_crypt(self, layers: list[Layer], folders: Sequence[CryptFolder]) -> None:
        theirs = [each for each in folders if any(map(self._leaver.holds_pgp, each.users))]
        held = {key for each in theirs for key in each.keys}
        recorded = {key for each in folders for key in each.keys}
        used = {each.key for each in layers if isinstance(each.key, GitCryptKey)}
        held |= {key for key in used if any(key.aes in text for text in self._leaver.crypt_keys)}
        is_unsure = any(not each.keys for each in theirs)
        for layer in layers:
            if self._leaver.has_exported_key or layer.key in held or is_unsure:
                self.readable[layer] = Because.GIT_CRYPT
            elif layer.key and layer.key not in recorded:
                self.doubts[layer] = (
                    "nothing that opens says who has its git-crypt key; if they had it, add `--key git-crypt`"
                )
