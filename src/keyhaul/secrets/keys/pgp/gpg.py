"""Decrypts and encrypts with the `gpg` program, which never gets to prompt."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from keyhaul.errors import KeyhaulError, LimitError, UnavailableError
from keyhaul.programs.catalog import find
from keyhaul.programs.process import Finished, piped, run
from keyhaul.programs.staging import private_folder
from keyhaul.secrets.keys.provider import Ask, DamagedMessageError, KeyLockedError, KeyMissError
from keyhaul.secrets.keys.trace import step

GPG_SECONDS = 30.0
_AT_ONCE = 4  # gpg-agent has a small pool of locked memory, which many clients exhaust
_OPTIONS = ("--batch", "--no-tty", "--quiet", "--disable-dirmngr", "--status-fd=2")
# The low 16 bits of a status code name the error: no pinentry, no passphrase, or cancelled.
_NEEDS_PASSPHRASE = {85, 177, 99}


class Gpg:
    """One GnuPG home."""

    def __init__(self, home: Path, description: str) -> None:
        self._home = home
        self.description = description
        self.passphrases: dict[frozenset[str], str] = {}
        self._wrong_passphrases: set[frozenset[str]] = set()
        self._hung: KeyMissError | None = None
        self._asking = threading.Lock()
        self._slots = threading.Semaphore(_AT_ONCE)

    @cached_property
    def _listing(self) -> str:
        if not self._home.is_dir():
            return ""
        return self.call("--with-colons", "--list-secret-keys").stdout.decode(errors="replace")

    @cached_property
    def key_ids(self) -> frozenset[str]:
        """Of its secret keys. Listing them once spares a gpg call for each file that is for others."""
        return frozenset(re.findall(r"^(?:sec|ssb)(?::[^:]*){3}:(\w+):", self._listing.lower(), re.MULTILINE))

    @property
    def fingerprints(self) -> list[str]:
        return re.findall(r"^sec:.*\nfpr:+(\w+):", self._listing, re.MULTILINE)

    def decrypt(self, message: bytes, recipients: frozenset[str], ask: Ask | None) -> bytes:
        keys = recipients & self.key_ids
        if keys in self._wrong_passphrases:
            raise self._wrong_passphrase()
        finished = self._decrypt(message, self.passphrases.get(keys))
        if _wants_passphrase(finished):
            if ask is None:
                raise KeyLockedError(f"the key in {self.description}")
            finished = self._unlock(message, keys, ask)
        if _succeeded(finished):
            return finished.stdout
        raise DamagedMessageError if _key_worked(finished) else KeyMissError(_complaint(finished))

    def encrypt(self, recipient: str, secret: bytes) -> bytes:
        options = ("--trust-model=always", "--no-auto-key-locate", "--armor", f"--recipient={recipient}")
        finished = self.call(*options, "--encrypt", stdin=secret)
        if finished.status != 0:
            raise KeyMissError(_complaint(finished))
        return finished.stdout

    def _unlock(self, message: bytes, keys: frozenset[str], ask: Ask) -> Finished:
        # A smart card counts wrong PINs, so other threads get one only once it has worked.
        with self._asking:
            if keys in self._wrong_passphrases:
                raise self._wrong_passphrase()
            passphrase = self.passphrases.get(keys) or ask(f"the OpenPGP key in {self.description}")
            finished = self._decrypt(message, passphrase)
            if not _key_worked(finished):
                self._wrong_passphrases.add(keys)
                raise self._wrong_passphrase()
            self.passphrases[keys] = passphrase
            return finished

    def _wrong_passphrase(self) -> KeyMissError:
        return KeyMissError(f"the passphrase does not unlock the key in {self.description}")

    def _decrypt(self, message: bytes, passphrase: str | None) -> Finished:
        decrypt = ("--skip-verify", "--decrypt")
        if passphrase is None:
            return self.call("--pinentry-mode=error", *decrypt, stdin=message)
        with piped(passphrase.encode()) as descriptor:
            unlock = ("--pinentry-mode=loopback", f"--passphrase-fd={descriptor}")
            return self.call(*unlock, *decrypt, stdin=message, pass_fds=(descriptor,))

    def call(self, *arguments: str, stdin: bytes = b"", pass_fds: tuple[int, ...] = ()) -> Finished:
        command = [gpg_program(), f"--homedir={self._home}", *_OPTIONS, *arguments]
        with self._slots, step("gpg"):
            if self._hung:
                raise self._hung
            try:
                # With its own --max-output, gpg would still unpack all the rest.
                return run(
                    command,
                    seconds=GPG_SECONDS,
                    stdin=stdin,
                    env={"LC_ALL": "C"},
                    pass_fds=pass_fds,
                    bounded=True,
                )
            except LimitError:
                raise
            except KeyhaulError as error:
                miss = KeyMissError(error.message, error.hint)
                if isinstance(error, UnavailableError):
                    self._hung = miss
                raise miss from None


def users_home() -> Path:
    return Path(os.environ.get("GNUPGHOME") or Path.home() / ".gnupg")


@contextmanager
def empty_gpg(description: str) -> Iterator[Gpg]:
    """A memory-backed home, apart from the user's keyring."""
    with ExitStack() as stack:
        try:
            home = stack.enter_context(private_folder())
        except KeyhaulError as error:
            raise KeyMissError(error.message, error.hint) from None
        stack.callback(_stop_agent, home)
        yield Gpg(home, description)


@contextmanager
def throwaway_gpg(key: bytes, description: str, *, public: bool = False) -> Iterator[Gpg]:
    """Such a home, which holds one key file."""
    with empty_gpg(description) as gpg:
        imported = gpg.call("--pinentry-mode=error", "--import", stdin=key)
        if not (b"[GNUPG:] IMPORT_OK" in imported.stderr if public else gpg.key_ids):
            raise KeyMissError(_complaint(imported))
        yield gpg


def gpg_program() -> str:
    return os.environ.get("SOPS_GPG_EXEC") or "gpg"


def _stop_agent(home: Path) -> None:
    # An agent also ends by itself once its home is gone; this is only quicker.
    with suppress(KeyhaulError):
        gpgconf = str(Path(find(gpg_program())).with_name("gpgconf"))
        run([gpgconf, f"--homedir={home}", "--kill", "gpg-agent"], seconds=GPG_SECONDS)


def _succeeded(finished: Finished) -> bool:
    # A message that was never encrypted also passes through --decrypt with status 0.
    return finished.status == 0 and b"[GNUPG:] DECRYPTION_OKAY" in finished.stderr


def _key_worked(finished: Finished) -> bool:
    return b"[GNUPG:] DECRYPTION_KEY " in finished.stderr


def _wants_passphrase(finished: Finished) -> bool:
    codes = re.findall(rb"\[GNUPG:\] ERROR pkdecrypt_failed (\d+)", finished.stderr)
    return not _succeeded(finished) and any(int(code) & 0xFFFF in _NEEDS_PASSPHRASE for code in codes)


def _complaint(finished: Finished) -> str:
    return "; ".join(line for line in finished.complaint if line.startswith("gpg:")) or "gpg failed"
