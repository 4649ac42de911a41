"""The age provider: identities from --keys and from every place where sops looks."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.keys.age.identities import Identity, parse_identities
from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind, read_key_file
from keyhaul.secrets.keys.provider import Ask, Cause, KeyLockedError, KeyMissError, Unwrapped, WrappedKey

COMMAND_SECONDS = 30.0
KEYS_WORTH_A_PROCESS = 20
_COMMAND_VARIABLES = ("SOPS_AGE_KEY_CMD", "SOPS_AGE_SSH_PRIVATE_KEY_CMD")
_HINT = "pass the private key with --keys, or name it in SOPS_AGE_KEY_FILE"


class AgeProvider:
    def __init__(self, files: list[KeyFile], *, looks_around: bool = True) -> None:
        self._command_variables = _COMMAND_VARIABLES if looks_around else ()
        self._problems: list[str] = []
        self._from_commands: dict[str, list[Identity]] = {}
        self._failed_commands: set[str] = set()
        self._one_at_a_time = threading.Lock()
        self._one_ahead = threading.Lock()
        self._sent: set[tuple[str, bytes]] = set()
        self._opened_ahead: dict[tuple[str, bytes], Unwrapped] = {}
        given = [file for file in files if file.kind in (KeyKind.AGE, KeyKind.LOCKED_AGE, KeyKind.SSH)]
        usual = self._usual_files() if looks_around else ()
        self._identities = [found for file in (*given, *usual) for found in self._parse(file)]

    @cached_property
    def public_keys(self) -> list[str]:
        found = (
            each.recipient or (each.derive_recipient and each.derive_recipient()) for each in self._identities
        )
        return list(dict.fromkeys(filter(None, found)))

    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        # The recipient is only a label, so it orders the identities but rules none out.
        recipient = key.name
        if self._opened_ahead and (opened := self._opened_ahead.pop((recipient, _armored(key)), None)):
            return opened
        identities = sorted(self._identities, key=lambda identity: identity.recipient != recipient)
        misses: list[KeyMissError] = []
        if opened := _first_fit([each for each in identities if not each.slow], key, ask, misses):
            return opened
        with self._one_at_a_time:
            commanded = self._run_commands(recipient)
            if opened := _first_fit(commanded + [each for each in identities if each.slow], key, ask, misses):
                return opened
        if misses:
            raise next((miss for miss in misses if isinstance(miss, KeyLockedError)), misses[0])
        raise KeyMissError("; ".join([_searched(identities + commanded), *self._problems]), _HINT)

    def unwrap_ahead(self, keys: Iterable[WrappedKey]) -> None:
        """Only saves `unwrap` work: it still tries, and reports on, whatever does not open here."""
        natives = {str(each.recipient): each for each in reversed(self._identities) if each.native}
        with self._one_ahead:  # overlays that share a base ask for the same keys at the same moment
            messages = self._not_yet_sent(key for key in keys if key.name in natives)
            if len(first := list(islice(messages, KEYS_WORTH_A_PROCESS))) < KEYS_WORTH_A_PROCESS:
                return
            from keyhaul.secrets.keys.age.elsewhere import decrypt_elsewhere

            texts = {recipient: str(each.native) for recipient, each in natives.items()}
            for message, secret in decrypt_elsewhere(texts, chain(first, messages)).items():
                self._opened_ahead[message] = Unwrapped(secret, natives[message[0]].origin)

    def _not_yet_sent(self, keys: Iterable[WrappedKey]) -> Iterator[tuple[str, bytes]]:
        for key in keys:
            if (message := (key.name, _armored(key))) not in self._sent:
                self._sent.add(message)
                yield message

    def _parse(self, file: KeyFile) -> list[Identity]:
        try:
            return parse_identities(file)
        except KeyMissError as miss:
            self._problems.append(miss.reason)
            return []

    def _usual_files(self) -> Iterator[KeyFile]:
        if text := os.environ.get("SOPS_AGE_KEY"):
            yield KeyFile("SOPS_AGE_KEY", os.fsencode(text))
        named = [os.environ.get(name) for name in ("SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE")]
        defaults = [standard_key_file(), Path.home() / ".ssh/id_ed25519", Path.home() / ".ssh/id_rsa"]
        for path in dict.fromkeys([*(Path(name) for name in named if name), *defaults]):
            try:
                yield read_key_file(path)
            except OSError as error:
                if path not in defaults or not isinstance(error, FileNotFoundError):
                    self._problems.append(f"cannot read {path}: {error.strerror}")

    def _run_commands(self, recipient: str) -> list[Identity]:
        if recipient not in self._from_commands:
            variables = [name for name in self._command_variables if os.environ.get(name)]
            self._from_commands[recipient] = [
                identity for name in variables for identity in self._run_command(name, recipient)
            ]
        return self._from_commands[recipient]

    def _run_command(self, variable: str, recipient: str) -> list[Identity]:
        import shlex

        from keyhaul.programs.process import run
        from keyhaul.secrets.keys.trace import step

        if variable in self._failed_commands:
            return []
        try:
            with step(variable):
                command = shlex.split(os.environ[variable]) or [""]
                finished = run(command, seconds=COMMAND_SECONDS, env={"SOPS_AGE_RECIPIENT": recipient})
        except (KeyhaulError, ValueError) as error:
            self._failed_commands.add(variable)
            self._problems.append(f"{variable}: {error}")
            return []
        if finished.status != 0:
            self._problems.append(f"{variable} exited with status {finished.status}")
            return []
        return self._parse(KeyFile(variable, finished.stdout))


def standard_key_file() -> Path:
    default = Path.home() / ("Library/Application Support" if sys.platform == "darwin" else ".config")
    return Path(os.environ.get("XDG_CONFIG_HOME") or default) / "sops/age/keys.txt"


def _armored(key: WrappedKey) -> bytes:
    return key.text("enc").strip().encode(errors="replace") + b"\n"


def _first_fit(
    identities: list[Identity], key: WrappedKey, ask: Ask | None, misses: list[KeyMissError]
) -> Unwrapped | None:
    armored = _armored(key)
    for identity in identities:
        try:
            if (secret := identity.decrypt(armored, ask)) is not None:
                return Unwrapped(secret, identity.origin)
        except KeyMissError as miss:
            misses.append(miss)
        except ValueError:
            raise KeyMissError(
                "its wrapped key is damaged", "restore the file from Git", Cause.DAMAGED
            ) from None
    return None


def _searched(identities: list[Identity]) -> str:
    if not identities:
        return "no age identity was found"
    origins = ", ".join(dict.fromkeys(identity.origin for identity in identities))
    return f"not among the {len(identities)} identit{'y' if len(identities) == 1 else 'ies'} in {origins}"
