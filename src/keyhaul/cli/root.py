"""The `keyhaul` command. Each subcommand is imported only when it is called, to keep start-up short."""

import atexit
import gc
import importlib
import signal
import sys
from pathlib import Path
from typing import Any

import click

from keyhaul import __version__
from keyhaul.cli import terminal
from keyhaul.errors import as_reportable

_COMMANDS = (
    "demo",
    "sync",
    "run",
    "render",
    "check",
    "diff",
    "explain",
    "status",
    "trigger",
    "suspend",
    "resume",
    "identity",
    "doctor",
    "init",
    "encrypt",
    "decrypt",
    "edit",
    "rekey",
    "git",
    "sandbox",
    "ksops",
    "argocd",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"keyhaul.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            terminal.show_error(as_reportable(error))
        raise click.exceptions.Exit(1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="keyhaul", message="%(prog)s %(version)s")
def root() -> None:
    """Keep a Kubernetes cluster equal to a Git repository whose secrets are encrypted.

    Every option can also be set by a variable: --state-namespace by KEYHAUL_STATE_NAMESPACE.
    """


def _interrupt(*_: object) -> None:
    # Ends as on Ctrl-C, so that the Lease is released and staged plaintext is removed.
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(signal.SIGINT, None)


def main() -> None:
    # A render makes many objects and almost no cycles, so frequent collections only cost time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, _interrupt)
    # kustomize calls its plugin by name, so a link named ksops acts as that command.
    as_plugin = ["ksops"] if Path(sys.argv[0]).name == "ksops" else []
    root([*as_plugin, *sys.argv[1:]], prog_name="keyhaul")
