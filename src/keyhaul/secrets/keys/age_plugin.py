"""age plugins. pyrage can run them too, but not under a deadline."""

import re
from collections.abc import Iterator
from typing import IO

from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import conversation
from keyhaul.secrets.keys import age_format
from keyhaul.secrets.keys.age_format import Stanza
from keyhaul.secrets.keys.provider import Ask, KeyLockedError, KeyMissError
from keyhaul.secrets.keys.trace import step

PLUGIN_SECONDS = 60.0  # time enough to touch a hardware key
_IDENTITY = re.compile(r"AGE-PLUGIN-([A-Z0-9+._-]+)-1[A-Z0-9]+")


class PluginIdentity:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        if not (match := _IDENTITY.fullmatch(text)):
            raise ValueError("not a plugin identity")
        self._text = text
        self._program = f"age-plugin-{match[1].lower()}"
        self._pins: dict[bytes, str] = {}
        self._failure: KeyMissError | None = None

    def decrypt(self, armored: bytes, ask: Ask | None) -> bytes | None:
        if self._failure:
            raise self._failure
        try:
            return age_format.decrypt(armored, lambda stanzas: self._file_keys(stanzas, ask))
        except KeyhaulError as error:
            # Missing or hung: the next file need not find that out again.
            self._failure = KeyMissError(error.message, error.hint)
            raise self._failure from None

    def _file_keys(self, stanzas: list[Stanza], ask: Ask | None) -> list[bytes]:
        requests = [
            Stanza(("add-identity", self._text)),
            *(Stanza(("recipient-stanza", "0", *stanza.words), stanza.body) for stanza in stanzas),
            Stanza(("done",)),
        ]
        command = [self._program, "--age-plugin=identity-v1"]
        with step(self._program), conversation(command, seconds=PLUGIN_SECONDS) as pipes:
            try:
                pipes[0].write(b"".join(map(bytes, requests)))
                return list(self._serve(*pipes, ask))
            except (ValueError, OSError):
                raise KeyMissError(f"{self._program} broke off") from None

    def _serve(self, replies: IO[bytes], commands: IO[bytes], ask: Ask | None) -> Iterator[bytes]:
        while (command := age_format.read_stanza(commands)).words[0] != "done":
            reply = Stanza(("ok",))
            match command.words[0]:
                case "file-key":
                    yield command.body
                case "error":
                    raise KeyMissError(f"{self._program}: {command.body.decode(errors='replace')}")
                case "request-secret" | "request-public":
                    reply = Stanza(("ok",), self._pin(command.body, ask).encode())
                case "confirm":
                    reply = Stanza(("fail",))
                case other if other != "msg":
                    reply = Stanza(("unsupported",))
            replies.write(bytes(reply))

    def _pin(self, question: bytes, ask: Ask | None) -> str:
        if question not in self._pins:
            if ask is None:
                raise KeyLockedError(f"the key of {self._program}")
            self._pins[question] = ask(f"{self._program} ({question.decode(errors='replace')})")
        return self._pins[question]


class PluginRecipient:
    def __init__(self, name: str, text: str) -> None:
        self._text = text
        self._program = f"age-plugin-{name}"
        self._failure: KeyMissError | None = None

    def __call__(self, secret: bytes) -> bytes:
        if self._failure:
            raise self._failure.with_traceback(None)
        try:
            return age_format.encrypt(secret, self._stanzas)
        except KeyhaulError as error:
            self._failure = KeyMissError(error.message, error.hint)
            raise self._failure from None

    def _stanzas(self, file_key: bytes) -> list[Stanza]:
        requests = [
            Stanza(("add-recipient", self._text)),
            Stanza(("wrap-file-key",), file_key),
            Stanza(("done",)),
        ]
        command = [self._program, "--age-plugin=recipient-v1"]
        with step(self._program), conversation(command, seconds=PLUGIN_SECONDS) as pipes:
            try:
                pipes[0].write(b"".join(map(bytes, requests)))
                stanzas = list(self._serve(*pipes))
            except (ValueError, OSError):
                raise KeyMissError(f"{self._program} broke off") from None
        if not stanzas:
            raise KeyMissError(f"{self._program} did not encrypt the key")
        return stanzas

    def _serve(self, replies: IO[bytes], commands: IO[bytes]) -> Iterator[Stanza]:
        while (command := age_format.read_stanza(commands)).words[0] != "done":
            reply = "ok"
            match command.words:
                case ("recipient-stanza", "0", _, *_):
                    yield Stanza(command.words[2:], command.body)
                case ("error", *_):
                    raise KeyMissError(f"{self._program}: {command.body.decode(errors='replace')}")
                case ("request-secret" | "request-public" | "confirm", *_):
                    reply = "fail"
                case (other, *_) if other != "msg":
                    reply = "unsupported"
            replies.write(bytes(Stanza((reply,))))
