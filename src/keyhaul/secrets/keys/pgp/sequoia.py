"""Opens what `direct` does not, such as the messages of RFC 9580, which gpg cannot read.

pysequoia has no limit on size or time, and holds the interpreter's lock. So it gets a process of its own.
"""

from keyhaul.errors import KeyhaulError, LimitError
from keyhaul.programs.process import piped, python_command, run
from keyhaul.secrets.keys.pgp.gpg import GPG_SECONDS
from keyhaul.secrets.keys.pgp.packets import Message
from keyhaul.secrets.keys.provider import KeyMissError

_PROGRAM = """
import sys, pysequoia
key = pysequoia.Tsk.from_bytes(open(int(sys.argv[1]), "rb").read())
pysequoia.decrypt_file("/dev/stdin", "/dev/stdout", key.decryptor())
"""


def decrypt_with_sequoia(message: Message, secret_key: bytes) -> bytes | None:
    """None if it does not open."""
    try:
        with piped(secret_key) as key:
            command = [*python_command(_PROGRAM), str(key)]
            finished = run(command, seconds=GPG_SECONDS, stdin=message.data, pass_fds=[key], bounded=True)
    except LimitError:
        raise
    except KeyhaulError as error:
        raise KeyMissError(error.message, error.hint) from None
    return finished.stdout if finished.status == 0 else None
