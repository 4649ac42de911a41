"""The rivals call out by default, so they run in a network namespace that has only loopback."""

import os
import socket
import sys
from contextlib import suppress


def keep_to_loopback(module):
    """Starts `module` again in such a namespace, with `--confined` before its arguments."""
    again = [sys.executable, "-m", module, "--confined", *sys.argv[1:]]
    script = 'ip link set lo up && exec "$@"'
    os.execvp("unshare", ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh", *again])


def is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False
