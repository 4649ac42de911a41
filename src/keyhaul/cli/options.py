"""Options that several commands share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from keyhaul.cli import terminal
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener

F = TypeVar("F", bound=Callable[..., Any])

_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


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
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or seconds <= 0:
        raise click.BadParameter(f"{text!r} is not a duration such as 30s or 1m30s")
    return seconds


def dns_label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise click.BadParameter(f"{text!r} is not up to 63 lower-case letters, digits and inner dashes")
    return text


key_options: Callable[[Any], Any] = together(
    option(
        "--keys",
        multiple=True,
        type=click.Path(path_type=Path),
        help="A key file, or a folder of them: age, SSH, OpenPGP or git-crypt. Repeatable.",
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


def output_option(default: str) -> Callable[[F], F]:
    return option("-o", "--output", default=default, type=click.Choice([default, "json"]), help="The format.")


@contextmanager
def opener_for(keys: Sequence[Path], ignore_mac: bool) -> Iterator[Opener]:
    with Keyring(keys, terminal.ask_passphrase if terminal.has_terminal() else None) as keyring:
        yield Opener(keyring, ignore_mac)
