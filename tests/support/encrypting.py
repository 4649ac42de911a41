"""Runs `encrypt` and `init` in process."""

from pathlib import Path

from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support.sops import CANARY


def run(*arguments, status=0, env=None):
    """With `status=None`, the caller judges the exit status."""
    result = CliRunner().invoke(root, [str(word) for word in arguments], env=env, catch_exceptions=False)
    assert status in (None, result.exit_code), result.stderr
    assert "unexpected" not in result.stderr
    assert CANARY not in result.stderr
    return result


def encrypt(content, name="file.yaml", *options, **how):
    """Writes the file in the working folder."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return run("encrypt", name, *options, **how)


def secret(name="db", value=CANARY):
    return f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\nstringData:\n  password: {value}\n"
