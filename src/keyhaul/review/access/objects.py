"""Reads any number of a clone's objects through one git process."""

import os
import select
from contextlib import ExitStack

from keyhaul import limits
from keyhaul.errors import LimitError, SourceError, UnavailableError
from keyhaul.programs.process import lasting
from keyhaul.source.clone import Clone

_SECONDS = 60


class Objects:
    def __init__(self, clone: Clone, cleanup: ExitStack) -> None:
        self._top = clone.top
        self._buffer = bytearray()
        # Asked for an object that a partial clone lacks, git tries to fetch it, and dies if it may not.
        listing = ("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        self._present = set(clone.lines(*listing)) if clone.is_partial else None
        process = cleanup.enter_context(lasting(clone.command("cat-file", "--batch"), clone.env, clone.top))
        assert process.stdin is not None
        assert process.stdout is not None
        self._questions, self._answers = process.stdin.fileno(), process.stdout.fileno()
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)

    def read(self, object_id: str) -> tuple[str, bytes] | None:
        """Its type and content, or None if the clone lacks it. Raises LimitError for a huge one."""
        if self._present is not None and object_id not in self._present:
            return None
        try:
            os.write(self._questions, f"{object_id}\n".encode())
        except BrokenPipeError:
            raise self._ended() from None
        while (end := self._buffer.find(b"\n")) < 0:
            self._receive()
        header = self._take(end + 1).split()
        if len(header) != 3:
            return None
        if (size := int(header[2])) > limits.FILE_BYTES:
            for start in range(0, size + 1, 2**20):
                self._take(min(2**20, size + 1 - start))
            raise LimitError(f"it is larger than {limits.FILE_BYTES // 2**20} MiB")
        return header[1].decode(), self._take(size + 1)[:-1]

    def _take(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._receive()
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def _receive(self) -> None:
        if not self._poll.poll(_SECONDS * 1000):
            raise UnavailableError(f"git did not answer within {_SECONDS} s")
        if not (piece := os.read(self._answers, 2**16)):
            raise self._ended()
        self._buffer += piece

    def _ended(self) -> SourceError:
        return SourceError(f"git cannot read the history of {self._top}", hint="run `git fsck` there")
