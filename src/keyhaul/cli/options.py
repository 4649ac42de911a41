"""Options that several commands share."""

import re
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from keyhaul.api.arguments import DNS_LABEL
from keyhaul.api.caller import Caller
from keyhaul.cli import terminal
from keyhaul.durations import parse_duration
from keyhaul.secrets.keys.keyring import ATTEMPT_SECONDS, Keyring
from keyhaul.secrets.opener import Opener

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_KEY_TIMEOUT = "keyhaul.key_timeout"


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """Like click's, with a KEYHAUL_* variable that is the same for every command."""
    long_name = next(name for name in names if name.startswith("--"))
    variable = "KEYHAUL" + long_name[1:].replace("-", "_").upper()
    return click.option(*names, envvar=variable, show_default="default" in settings, **settings)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def duration(text: str | float) -> float:
    """Seconds, from Go's notation."""
    if not isinstance(text, str):
        return text
    if (seconds := parse_duration(text)) is None:
        raise click.BadParameter(f"{text!r} is not a duration such as 30s or 1m30s")
    return seconds


def dns_label(text: str) -> str:
    if not re.fullmatch(DNS_LABEL, text):
        raise click.BadParameter(f"{text!r} is not up to 63 lower-case letters, digits and inner dashes")
    return text


def _keep_key_timeout(context: click.Context, _: click.Parameter, seconds: float) -> None:
    context.meta[_KEY_TIMEOUT] = seconds


key_options: Callable[[Any], Any] = together(
    option(
        "--keys",
        multiple=True,
        type=click.Path(path_type=Path),
        help="A key file, or a folder of them: age, SSH, OpenPGP, git-crypt, Flux's. Repeatable.",
    ),
    option(
        "--key-timeout",
        default=f"{ATTEMPT_SECONDS:g}s",
        type=duration,
        metavar="DURATION",
        expose_value=False,
        callback=_keep_key_timeout,
        help="The deadline of a call to a key service.",
    ),
    option("--sops-ignore-mac", is_flag=True, help="Accept SOPS files that were edited by hand."),
)

source_options: Callable[[Any], Any] = together(
    click.argument("source", default="."),
    option("--ref", metavar="REF", help="The branch, tag or commit."),
    option(
        "--path",
        "paths",
        multiple=True,
        type=click.Path(readable=False),
        help="A folder inside the source. Repeatable.",
    ),
    option("--git-timeout", default="2m", type=duration, metavar="DURATION", help="The deadline of a fetch."),
    option("-v", "--verbose", is_flag=True, help="Also list what was passed over or unchanged, and why."),
)

cluster_options: Callable[[Any], Any] = together(
    option("--name", default="default", type=dns_label, metavar="NAME", help="Names this sync's inventory."),
    option("--state-namespace", default="keyhaul", type=dns_label, metavar="NAME", help="Holds inventories."),
    option("--kubeconfig", type=click.Path(path_type=Path), help="As in kubectl."),
    option("--context", metavar="NAME", help="As in kubectl."),
)


roll_option: Callable[[Any], Any] = option(
    "--roll", is_flag=True, help="Restart a workload's pods when a Secret or ConfigMap that they use changes."
)


def output_option(default: str) -> Callable[[F], F]:
    return option("-o", "--output", default=default, type=click.Choice([default, "json"]), help="The format.")


def key_seconds() -> float:
    context = click.get_current_context(silent=True)
    return float(context.meta.get(_KEY_TIMEOUT, ATTEMPT_SECONDS)) if context else ATTEMPT_SECONDS


@contextmanager
def opener_for(keys: Sequence[Path], ignore_mac: bool, *, may_prompt: bool = True) -> Iterator[Opener]:
    ask = terminal.ask_passphrase if may_prompt and terminal.has_terminal() else None
    with (
        _terminal_restored() if ask else nullcontext(),
        Keyring(keys, ask, attempt_seconds=key_seconds()) as keyring,
    ):
        yield Opener(keyring, ignore_mac)


class CommandLine(Caller):
    """It has the process to itself, and may ask for a passphrase."""

    def call(self, work: Callable[[], T]) -> T:
        return work()

    def opener(
        self, keys: Sequence[Path], ignore_mac: bool, *, may_prompt: bool = True
    ) -> AbstractContextManager[Opener]:
        return opener_for(keys, ignore_mac, may_prompt=may_prompt)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        import asyncio

        return asyncio.run(work)

    def shield(self, data: dict[str, Any]) -> dict[str, Any]:
        return data


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """Ctrl-C does not reach a prompt in another thread, which would leave the echo switched off."""
    import termios

    modes = termios.tcgetattr(sys.stdin)
    try:
        yield
    except KeyboardInterrupt:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
        raise


config_option: Callable[[Any], Any] = click.option(
    "--config",
    envvar=["KEYHAUL_CONFIG", "SOPS_CONFIG"],
    type=click.Path(path_type=Path, readable=False),
    help="Use these rules, and not the nearest .sops.yaml. Also SOPS_CONFIG.",
)


def without(name: str) -> Callable[[click.Command], click.Command]:
    """Takes from a command one option of a shared set."""

    def remove(command: click.Command) -> click.Command:
        command.params = [each for each in command.params if each.name != name]
        return command

    return remove
