import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from keyhaul.cli.examples import EXAMPLES
from keyhaul.cli.root import root


def commands_below(group):
    for name, command in group.commands.items():
        yield name
        if isinstance(command, click.Group):
            yield from (f"{name} {each}" for each in commands_below(command))


def help_of(*words):
    result = CliRunner().invoke(root, [*words, "--help"])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_command_has_examples():
    assert sorted(EXAMPLES) == sorted(commands_below(root))
    assert all(EXAMPLES.values())


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_is_shown_whole_and_parses(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("secret-generator.yaml").touch()
    shown = help_of(*name.split()).partition("\nExamples:\n")[2].splitlines()
    for line in EXAMPLES[name].values():
        assert f"  {line}" in shown
        call = re.search(r"keyhaul [^|<>)]+", line)[0]
        assert f"{call} ".startswith(f"keyhaul {name} ")
        command, words = root, shlex.split(call)[1:]
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        command.make_context(name, words).close()


def test_the_commands_are_listed_in_groups_each_once():
    groups = dict(re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", help_of(), re.MULTILINE))
    del groups["Options"]
    listed = {title: re.findall(r"^  (\S+)", rows, re.MULTILINE) for title, rows in groups.items()}
    assert listed["Review a change"] == ["render", "check", "diff", "explain"]
    assert [name for names in listed.values() for name in names] == list(root.commands)
