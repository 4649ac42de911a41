"""Opens age messages on another core. pyrage holds the interpreter's lock, so a thread would gain nothing."""

import marshal
from collections.abc import Iterable, Mapping
from itertools import chain

from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import conversation, python_command

_SECONDS = 60.0
# It answers only at the end, so neither side can wait on a full pipe for the other.
# A NUL sets the answer apart from anything that a sitecustomize.py prints.
_PROGRAM = """
import marshal, sys, pyrage
texts, opened = marshal.load(sys.stdin.buffer), {}
identities = {recipient: pyrage.x25519.Identity.from_str(text) for recipient, text in texts.items()}
while message := marshal.load(sys.stdin.buffer):
    try:
        opened[message] = pyrage.decrypt(message[1], [identities[message[0]]])
    except (pyrage.DecryptError, OSError):
        pass
sys.stdout.flush()
sys.stdout.buffer.write(bytes(1) + marshal.dumps(opened))
"""

Message = tuple[str, bytes]
"""Its recipient, and its armored form."""


def decrypt_elsewhere(identities: Mapping[str, str], messages: Iterable[Message]) -> dict[Message, bytes]:
    """Those that open. Each is handed over as soon as `messages` gives it. `identities` is by recipient."""
    try:
        with conversation(python_command(_PROGRAM), seconds=_SECONDS) as (pipe, answers):
            with open(pipe.fileno(), "wb", closefd=False) as questions:  # buffered, so no write is short
                for question in chain([dict(identities)], messages, [None]):
                    marshal.dump(question, questions)
            opened: dict[Message, bytes] = marshal.loads(answers.read().partition(b"\0")[2])
            return opened
    except (KeyhaulError, OSError, EOFError, ValueError):
        return {}
