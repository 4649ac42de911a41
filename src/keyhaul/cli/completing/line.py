"""Reads an unfinished command line, to learn what its last word is for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import click


@dataclass
class Line:
    command: click.Command
    typed: str
    """What there is of the last word, after `lead`."""
    lead: str = ""
    """The `--option=` with which the last word begins."""
    parameter: click.Parameter | None = None
    """What the last word is a value of."""
    wants_option: bool = False
    arguments: list[str] = field(default_factory=list)
    values: dict[str | None, str] = field(default_factory=dict)

    def value(self, name: str) -> str | None:
        """Of an option: from the line, or else from its variable."""
        for each in self.command.params:
            if each.name == name and name not in self.values and isinstance(each.envvar, str):
                return os.environ.get(each.envvar) or None
        return self.values.get(name)


def read_line(root: click.Command, words: Sequence[str], typed: str) -> Line | None:
    """None if it names a command that does not exist."""
    line, takes_options = Line(root, typed), True
    for word in words:
        if line.parameter:
            line.values[line.parameter.name], line.parameter = word, None
        elif takes_options and word == "--":
            takes_options = False
        elif takes_options and word.startswith("-") and word != "-":
            name, equals, value = word.partition("=")
            if (option := _taking_a_value(line.command, name)) and equals:
                line.values[option.name] = value
            else:
                line.parameter = option
        elif not isinstance(line.command, click.Group):
            line.arguments.append(word)
        elif word in line.command.commands:
            line.command = line.command.commands[word]
        else:
            return None
    if line.parameter:
        return line
    if not (takes_options and typed.startswith("-")):
        line.parameter = _argument(line.command, len(line.arguments))
    elif "=" in typed:
        name, _, line.typed = typed.partition("=")
        line.lead, line.parameter = f"{name}=", _taking_a_value(line.command, name)
    else:
        line.wants_option = True
    return line


def _taking_a_value(command: click.Command, name: str) -> click.Option | None:
    options = (each for each in command.params if isinstance(each, click.Option))
    return next((each for each in options if name in each.opts and not (each.is_flag or each.count)), None)


def _argument(command: click.Command, position: int) -> click.Argument | None:
    for each in command.params:
        if isinstance(each, click.Argument):
            if each.nargs < 0 or position < each.nargs:
                return each
            position -= each.nargs
    return None
