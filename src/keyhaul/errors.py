"""Typed errors. Each says what failed, where, why, and what to do.

A message never quotes a value from a file. Text from another program or from the API server may
hold one, so it passes through a Redactor before it becomes part of an error.
"""

import copy
from collections.abc import Sequence
from typing import Self

KeyPath = tuple[str | int, ...]


def format_key_path(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


class KeyhaulError(Exception):
    """`code` is part of the JSON output. `temporary` says whether trying again may help."""

    code = "error"
    temporary = False
    words: tuple[str, ...] = ()
    """A program's own lines, not scrubbed: for telling errors apart, never for showing."""

    def __init__(
        self,
        message: str,
        *,
        file: str | None = None,
        line: int | None = None,
        subject: str | None = None,
        key_path: KeyPath = (),
        details: Sequence[str] = (),
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line
        self.subject = subject
        self.key_path = key_path
        self.details = tuple(details)
        self.hint = hint

    def at(self, file: str | None, line: int | None = None, subject: str | None = None) -> Self:
        """A copy that has the parts of its place which the raiser did not know."""
        placed = copy.copy(self)
        if self.file in (None, file):
            placed.file = file
            placed.line = self.line or line
        placed.subject = self.subject or subject
        return placed

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        parts = (place, self.subject, format_key_path(self.key_path), self.message)
        return ": ".join(part for part in parts if part)


class located:  # noqa: N801
    """Gives a place to errors from code that sees only content. A class, as it is entered so often."""

    def __init__(self, file: str, line: int | None = None, subject: str | None = None) -> None:
        self._place = file, line, subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyhaulError):
            raise error.at(*self._place) from None


class InputError(KeyhaulError):
    """The repository holds something that cannot be read or is not valid."""

    code = "invalid-input"


class NotFollowedError(InputError):
    """A valid Flux or Argo CD feature that keyhaul does not have. Its unit is left as it is."""

    code = "not-followed"


class LeftAloneError(NotFollowedError):
    """The unit is not this sync's to deploy, or cannot be judged without a cluster. That is no failure."""


class LimitError(InputError):
    code = "limit"


class NoKeyError(KeyhaulError):
    """The file may be sound, but none of its keys is at hand."""

    code = "no-key"


class IntegrityError(KeyhaulError):
    """An encrypted file is damaged, or was changed after it was encrypted."""

    code = "integrity"


class CiphertextError(KeyhaulError):
    """An object still holds ciphertext after decryption."""

    code = "ciphertext"


class SetupError(KeyhaulError):
    """This machine lacks a program, a credential or a setting."""

    code = "setup"


class SourceError(KeyhaulError):
    code = "source"


class UnavailableError(KeyhaulError):
    """A server or a program did not answer, or not in time."""

    code = "unavailable"
    temporary = True


class SourceOutageError(UnavailableError):
    """The server of a source does not answer. Its subject is the source, and no unit is to blame."""


class RejectedError(KeyhaulError):
    """The API server refused a request."""

    code = "rejected"


class ImmutableError(RejectedError):
    code = "immutable"


class OwnershipError(KeyhaulError):
    code = "owned-elsewhere"


class PruneHeldError(KeyhaulError):
    code = "prune-held"


class NotReadyError(KeyhaulError):
    code = "not-ready"
    temporary = True


class InterruptedWaitError(NotReadyError):
    code = "interrupted"


class OutOfSyncError(KeyhaulError):
    """A sync was asked for, and a gate that the repository sets did not let it through."""

    code = "out-of-sync"


class DriftError(KeyhaulError):
    code = "drift"


class StateError(KeyhaulError):
    """The stored inventory is missing, damaged, or from a later release."""

    code = "state"


class BugError(KeyhaulError):
    code = "bug"


def as_reportable(error: Exception) -> KeyhaulError:
    """The message of an unexpected exception is left out: it may quote a secret."""
    import errno
    import traceback

    if isinstance(error, KeyhaulError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return SetupError("cannot write: the disk or the quota is full")
    frames = traceback.extract_tb(error.__traceback__)
    return BugError(
        f"unexpected {type(error).__name__}",
        details=[f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
        hint="this is a bug in keyhaul; please report it with the lines above",
    )
