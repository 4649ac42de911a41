"""Makes output that nobody reads any more vanish, so that a command ends as it would have anyway."""

import io
import os
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except (BrokenPipeError, ConnectionResetError):  # some shells make their pipes of sockets
            return memoryview(data).nbytes


def outlive_readers() -> None:
    """Standard error too, for `2>&1 | head`. Any other failure to write, such as a full disk, stays one."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _lasting(sys.stdout, 1)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _lasting(sys.stderr, 2)


def _lasting(stream: TextIO | None, descriptor: int) -> TextIO:
    if stream is None:
        _occupy(descriptor)
    outlet, is_unbuffered = _Outlet(descriptor, "w", closefd=False), getattr(stream, "write_through", False)
    return io.TextIOWrapper(
        outlet if is_unbuffered else io.BufferedWriter(outlet),
        encoding=stream.encoding if stream else "utf-8",
        errors=stream.errors if stream else "backslashreplace",
        line_buffering=bool(stream and stream.line_buffering),
        write_through=is_unbuffered,
    )


def _occupy(descriptor: int) -> None:
    """Or the next file or connection would get that number, and with it whatever is printed."""
    null = os.open(os.devnull, os.O_WRONLY)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)
