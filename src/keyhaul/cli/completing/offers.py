"""What can stand at the end of a command line."""

from typing import Literal, NamedTuple

import click

from keyhaul.cli.completing.line import Line


class Offers(NamedTuple):
    kind: Literal["words", "options", "files", "folders"]
    """The shell lists files and folders itself."""
    described: dict[str, str]


def offers_for(line: Line) -> Offers:
    command, parameter = line.command, line.parameter
    if line.wants_option:
        return Offers("options", _options(command))
    if parameter is None:
        return _words(_subcommands(command) if isinstance(command, click.Group) and not line.lead else [])
    if isinstance(parameter.type, click.Choice):
        return _words([str(each) for each in parameter.type.choices])
    if parameter.name in ("context", "name", "unit", "units") and _reaches_a_cluster(command):
        from keyhaul.cli.completing.names import names_for

        # One with a line break would forge an offer, and one with a dash would be taken for an option.
        return _words([name for name in names_for(line) if name.isprintable() and not name.startswith("-")])
    if parameter.name in ("source", "folder") or parameter.metavar in ("DIR", "SOURCE"):
        return Offers("folders", {})
    if isinstance(parameter.type, click.Path | click.File) or "file" in (parameter.name, _metavar(parameter)):
        return Offers("files", {})
    return _words([])


def _words(words: list[str]) -> Offers:
    return Offers("words", dict.fromkeys(filter(None, words), ""))


def _metavar(parameter: click.Parameter) -> str:
    return (parameter.metavar or "").lower()


def _reaches_a_cluster(command: click.Command) -> bool:
    return any(each.name == "kubeconfig" for each in command.params)


def _subcommands(group: click.Group) -> list[str]:
    if not isinstance(group.commands, dict):  # keyhaul's own: none is hidden, and importing all is slow
        return list(group.commands)
    return [name for name, command in group.commands.items() if not command.hidden]


def _options(command: click.Command) -> dict[str, str]:
    return {
        name: " ".join((each.help or "").split())
        for each in command.get_params(click.Context(command, click.get_current_context()))
        if isinstance(each, click.Option) and not each.hidden
        for name in (*each.opts, *each.secondary_opts)
    }
