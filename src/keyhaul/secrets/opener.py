"""Takes the encryption off one file's bytes, whichever tools put it on."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace

from keyhaul.errors import NoKeyError, located
from keyhaul.memo import Memo, NoMemo
from keyhaul.secrets import git_crypt, merged
from keyhaul.secrets.file import Decryption, File
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.secrets.keys.keyfiles import KeyKind
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyUse
from keyhaul.secrets.sops.container import Format, SopsFile, format_plaintext, parse_sops
from keyhaul.secrets.sops.decrypt import decrypt_documents

GitCryptKeys = Callable[[], Iterator[tuple[GitCryptKey, KeyUse]]]


@dataclass(frozen=True, repr=False, eq=False)
class Stored:
    """A file with git-crypt and git-secret taken off. SOPS is parsed, but still encrypted."""

    path: str
    data: bytes
    decryptions: tuple[Decryption, ...]
    sops: SopsFile | None
    unopened: NoKeyError | None = None
    """Why `data` is only a stand-in."""
    merged: File | None = None
    """What several files have come to. Each had to be decrypted first, and `data` is in clear."""

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.path, self.data, self.decryptions, self.sops and self.sops.format

    def as_it_is(self) -> File:
        return File(self.path, self.data, self.decryptions, bool(self.decryptions), unopened=self.unopened)


@dataclass(frozen=True, repr=False)
class Opener:
    """The keys and settings with which files are opened."""

    keyring: Keyring
    ignore_mac: bool = False
    memo: Memo = field(default_factory=NoMemo)
    stands_in: bool = False
    """What no key opens gets stand-ins for its values. Such a render can be read, but never synced."""

    def peel(
        self, path: str, data: bytes, *, is_pgp: bool, repository_keys: GitCryptKeys | None = None
    ) -> Stored:
        if data.startswith(merged.MAGIC):
            with located(path):
                parts = [
                    self.open(self.peel(name, part, is_pgp=is_hidden, repository_keys=repository_keys))
                    for name, part, is_hidden in merged.parts_of(data)
                ]
                file = merged.merged(path, parts)
            return Stored(path, file.data, file.decryptions, None, file.unopened, file)
        try:
            return self.memo.get(
                (path, data, is_pgp), lambda: self._peel(path, data, is_pgp, repository_keys)
            )
        except NoKeyError as error:
            if not (self.stands_in and self.keyring.may_have_in_sync("pgp")):  # the way to either tool's key
                raise
            from keyhaul.secrets.stand_in import opaque_content

            scheme = "git-crypt" if data.startswith(git_crypt.MAGIC) else "git-secret"
            return Stored(path, opaque_content(data), (Decryption(scheme, ()),), None, error)

    def revealed(self, stored: Stored, scheme: str) -> Stored:
        """For a file that its tool has left in clear. It is as secret as if a key had opened it."""
        if self.keyring.refusal:
            raise self._withheld(scheme).at(stored.path)
        return replace(stored, decryptions=(Decryption(scheme, ()), *stored.decryptions))

    def open(self, stored: Stored) -> File:
        if stored.merged:
            return stored.merged
        try:
            return self.memo.get(("open", *stored.identity), lambda: self._open(stored))
        except NoKeyError as error:
            if not self.stands_in or stored.sops is None or not self._may_open_in_sync(stored.sops):
                raise
            return _stood_in(stored, stored.sops, error)

    def _may_open_in_sync(self, sops: SopsFile) -> bool:
        providers = {key.provider for group in sops.metadata.groups for key in group}
        return not self.keyring.refusal or any(map(self.keyring.may_have_in_sync, providers))

    def _peel(self, path: str, data: bytes, is_pgp: bool, repository_keys: GitCryptKeys | None) -> Stored:
        decryptions = []
        with located(path):
            if data.startswith(git_crypt.MAGIC):
                data, key, _ = self.open_git_crypt(data, repository_keys)
                decryptions.append(Decryption("git-crypt", (key,)))
            if is_pgp:
                data, key = self.keyring.open_pgp_message(data)
                decryptions.append(Decryption("git-secret", (key,)))
            return Stored(path, data, tuple(decryptions), parse_sops(data, path))

    def _open(self, stored: Stored) -> File:
        sops = stored.sops
        if sops is None:
            return stored.as_it_is()
        with located(stored.path):
            data_key, keys = self.keyring.data_key(sops.metadata.groups, sops.metadata.threshold)
            trees = decrypt_documents(sops, data_key, ignore_mac=self.ignore_mac)
            decryptions = (*stored.decryptions, Decryption("sops", tuple(keys)))
            if sops.format is Format.BINARY:
                return File(
                    stored.path, format_plaintext(sops.format, trees), decryptions, wholly_secret=True
                )
        return File(stored.path, b"", decryptions, bool(stored.decryptions), sops.format, trees)

    def open_git_crypt(
        self, blob: bytes, repository_keys: GitCryptKeys | None
    ) -> tuple[bytes, KeyUse, GitCryptKey]:
        tried = []
        for keys in filter(None, (self._given_git_crypt_keys, repository_keys)):
            for key, use in keys():
                if (plaintext := key.decrypt(blob)) is not None:
                    return plaintext, use, key
                tried.append(f"git-crypt {use.credential}\tthe wrong key, or the file is damaged")
        if self.keyring.refusal:
            raise self._withheld("git-crypt")
        raise NoKeyError(
            "no key opens this file",
            details=tried or ["git-crypt\tno key was given, and no OpenPGP key opens one in .git-crypt"],
            hint="pass the file that `git-crypt export-key` writes, or a user's OpenPGP key, with --keys",
        )

    def _withheld(self, scheme: str) -> NoKeyError:
        assert self.keyring.refusal
        reason, hint = self.keyring.refusal
        return NoKeyError("no key opens this file", details=[f"{scheme}\t{reason}"], hint=hint)

    def _given_git_crypt_keys(self) -> Iterator[tuple[GitCryptKey, KeyUse]]:
        for file in self.keyring.files:
            if file.kind is KeyKind.GIT_CRYPT:
                with located(file.origin):
                    keys = git_crypt.parse_keys(file.data)
                yield from ((key, KeyUse("git-crypt", "symmetric key", file.origin)) for key in keys)


def _stood_in(stored: Stored, sops: SopsFile, error: NoKeyError) -> File:
    from keyhaul.secrets.stand_in import opaque_content, stand_in_documents

    decryptions = (*stored.decryptions, Decryption("sops", ()))
    with located(stored.path):
        trees = stand_in_documents(sops)
    if sops.format is Format.BINARY:
        return File(stored.path, opaque_content(stored.data), decryptions, True, unopened=error)
    return File(stored.path, b"", decryptions, bool(stored.decryptions), sops.format, trees, error)
