"""age plugins. pyrage can run them too, but not under a deadline."""

import re
from collections.abc import Callable

from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import conversation
from keyhaul.secrets.keys.age import message
from keyhaul.secrets.keys.age.message import Stanza
from keyhaul.secrets.keys.provider import Ask, KeyLockedError, KeyMissError
from keyhaul.secrets.keys.trace import step

PLUGIN_SECONDS = 60.0  # time enough to touch a hardware key
_IDENTITY = re.compile(r"AGE-PLUGIN-([A-Z0-9+._-]+)-1[A-Z0-9]+")
_OK = Stanza(("ok",))
_QUESTIONS = ("request-secret", "request-public")


class _Plugin:
    def __init__(self, name: str) -> None:
        self.program = f"age-plugin-{name}"
        self._failure: KeyMissError | None = None

    def talk(self, protocol: str, requests: list[Stanza], reply_to: Callable[[Stanza], Stanza]) -> None:
        """Sends the requests, then serves the plugin's commands until it is done."""
        if self._failure is None:
            try:
                return self._talk(protocol, requests, reply_to)
            except KeyhaulError as error:  # missing or hung: the next file need not find that out again
                self._failure = KeyMissError(error.message, error.hint)
        raise self._failure.with_traceback(None)

    def _talk(self, protocol: str, requests: list[Stanza], reply_to: Callable[[Stanza], Stanza]) -> None:
        start = [self.program, f"--age-plugin={protocol}"]
        with step(self.program), conversation(start, seconds=PLUGIN_SECONDS) as (replies, commands):
            try:
                replies.write(b"".join(map(bytes, [*requests, Stanza(("done",))])))
                while (command := message.read_stanza(commands)).words[0] != "done":
                    if command.words[0] == "error":
                        raise KeyMissError(f"{self.program}: {command.body.decode(errors='replace')}")
                    replies.write(bytes(_OK if command.words[0] == "msg" else reply_to(command)))
            except (ValueError, OSError):
                raise KeyMissError(f"{self.program} broke off") from None


class PluginIdentity:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        if not (match := _IDENTITY.fullmatch(text)):
            raise ValueError("not a plugin identity")
        self._text, self._plugin = text, _Plugin(match[1].lower())
        self._pins: dict[bytes, str] = {}

    def decrypt(self, armored: bytes, ask: Ask | None) -> bytes | None:
        return message.decrypt(armored, lambda stanzas: self._file_keys(stanzas, ask))

    def _file_keys(self, stanzas: list[Stanza], ask: Ask | None) -> list[bytes]:
        file_keys = []

        def reply_to(command: Stanza) -> Stanza:
            if command.words[0] == "file-key":
                file_keys.append(command.body)
                return _OK
            if command.words[0] in _QUESTIONS:
                return Stanza(("ok",), self._pin(command.body, ask).encode())
            return _refusal(command)

        wrapped = [Stanza(("recipient-stanza", "0", *stanza.words), stanza.body) for stanza in stanzas]
        self._plugin.talk("identity-v1", [Stanza(("add-identity", self._text)), *wrapped], reply_to)
        return file_keys

    def _pin(self, question: bytes, ask: Ask | None) -> str:
        if question not in self._pins:
            if ask is None:
                raise KeyLockedError(f"the key of {self._plugin.program}")
            self._pins[question] = ask(f"{self._plugin.program} ({question.decode(errors='replace')})")
        return self._pins[question]


class PluginRecipient:
    def __init__(self, name: str, text: str) -> None:
        self._text, self._plugin = text, _Plugin(name)

    def __call__(self, secret: bytes) -> bytes:
        return message.encrypt(secret, self._stanzas)

    def _stanzas(self, file_key: bytes) -> list[Stanza]:
        stanzas = []

        def reply_to(command: Stanza) -> Stanza:
            if command.words[:2] == ("recipient-stanza", "0") and command.words[2:]:
                stanzas.append(Stanza(command.words[2:], command.body))
                return _OK
            return _refusal(command)

        requests = [Stanza(("add-recipient", self._text)), Stanza(("wrap-file-key",), file_key)]
        self._plugin.talk("recipient-v1", requests, reply_to)
        if not stanzas:
            raise KeyMissError(f"{self._plugin.program} did not encrypt the key")
        return stanzas


def _refusal(command: Stanza) -> Stanza:
    return Stanza(("fail" if command.words[0] in (*_QUESTIONS, "confirm") else "unsupported",))
