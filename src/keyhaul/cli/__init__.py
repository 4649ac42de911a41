"""The command line: options in, text out. No safety rule lives here."""

import atexit
import gc
import os
import sys

from keyhaul.cli.streams import outlive_readers


def main() -> None:
    # Imports and renders make many objects and almost no cycles, so frequent collections only cost time.
    gc.set_threshold(500_000)
    outlive_readers()
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # registered first, so it runs after every other handler
    from keyhaul.cli import root

    try:
        root.main()
    except SystemExit as ending:
        statuses += [ending.code] if isinstance(ending.code, int) else []
        raise


def _leave(statuses: list[int]) -> None:
    """Spares Python taking its modules apart, which is a twentieth of a short command."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError):
        if not any(statuses):
            return  # a stream is full, and nothing has said so yet: the usual ending does
    for status in statuses:
        os._exit(status)
