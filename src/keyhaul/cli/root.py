"""The `keyhaul` command. Each subcommand is imported only when it is called, to keep start-up short."""

import importlib
import signal
import sys
from collections import UserDict
from pathlib import Path
from typing import Any

import click

from keyhaul import __version__
from keyhaul.cli import terminal
from keyhaul.cli.examples import add_examples
from keyhaul.errors import as_reportable

_GROUPS = {
    "Get started": ("demo", "init", "doctor", "sandbox", "completion"),
    "Review a change": ("render", "check", "diff", "explain"),
    "Deploy": ("sync", "run", "install", "images", "identity"),
    "Watch and steer": ("status", "history", "trigger", "suspend", "rollback", "resume"),
    "Keep secrets": (
        "encrypt",
        "decrypt",
        "edit",
        "set",
        "unset",
        "exec-env",
        "exec-file",
        "rekey",
        "access",
    ),
    "Plug into other tools": ("git", "ksops", "argocd"),
}
_COMMANDS = [name for names in _GROUPS.values() for name in names]


class _ImportedOnUse(UserDict[str, Any]):
    """Commands by name, from their modules by name."""

    def __getitem__(self, name: str) -> Any:
        module = self.data[name]
        command = getattr(importlib.import_module(module), module.rpartition(".")[2])
        add_examples(command, name)
        return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in our order, not the alphabet's

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            terminal.show_error(as_reportable(error))
        raise click.exceptions.Exit(1)


@click.group(
    cls=_Commands,
    commands=_ImportedOnUse({name: f"keyhaul.cli.{name.replace('-', '_')}" for name in _COMMANDS}),
    epilog="`keyhaul COMMAND --help` has a command's options, and examples.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="keyhaul", message="%(prog)s %(version)s")
def root() -> None:
    """Keep a Kubernetes cluster equal to a Git repository whose secrets are encrypted.

    Most options can also be set by variables: --state-namespace by KEYHAUL_STATE_NAMESPACE.
    """


def _interrupt(*_: object) -> None:
    # Ends as on Ctrl-C, so that the Lease is released and staged plaintext is removed.
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(signal.SIGINT, None)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, _interrupt)
    # kustomize calls its plugin by name, so a link named ksops acts as that command.
    as_plugin = ["ksops"] if Path(sys.argv[0]).name == "ksops" else []
    root([*as_plugin, *sys.argv[1:]], prog_name="keyhaul")
