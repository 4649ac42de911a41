"""Nobody reads the output any more, or there never was one."""

import os
import subprocess

import pytest

from tests.support.command import KEYHAUL
from tests.support.manifests import config_map

WAYS = {"| head": "", ">&-": ">&-", "2>&1 | head": "2>&1", ">&- 2>&-": ">&- 2>&-"}


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def unread(way, *arguments, cwd=None):
    """The exit status and standard error. The pipe's reader has left before the command starts."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = ["sh", "-c", f'exec "$@" {WAYS[way]}', "sh", *KEYHAUL, *map(str, arguments)]
        finished = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, cwd=cwd, timeout=300)
    # A busy machine adds lines of progress.
    lines = finished.stderr.decode().splitlines()
    return finished.returncode, [line for line in lines if not line.startswith("still ")]


@pytest.mark.parametrize("way", ["| head", ">&-"])
def test_a_command_ends_as_it_would_have(way, repo, age_key):
    repo.write({"good/a.yaml": config_map("a"), "bad/a.yaml": "a: [", "s.yaml": age_key.encrypt("a: b\n")})
    assert unread(way, "--version") == (0, [])
    assert unread(way, "decrypt", repo.path / "s.yaml", "--keys", age_key.file) == (0, [])
    status, (said, *rest) = unread(way, "render", "--path", "good", "--path", "bad", cwd=repo.path)
    assert (status, said.startswith("error: bad/a.yaml")) == (1, True)
    assert not [line for line in rest if not line.startswith(("  ", "hint: "))]


def test_a_full_disk_is_still_an_error():
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        finished = subprocess.run([*KEYHAUL, "completion", "zsh"], stdout=full, stderr=subprocess.PIPE)
    assert finished.stderr == b"error: cannot write: the disk or the quota is full\n"
    assert finished.returncode == 1


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_may_leave_in_the_middle(tmp_path, age_key, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    (tmp_path / "big.yaml").write_bytes(age_key.encrypt(f"a: b\nc: {'x' * 500_000}\n"))
    command = [*KEYHAUL, "decrypt", tmp_path / "big.yaml", "--keys", age_key.file]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a: b\n"
        process.stdout.close()
    assert process.returncode == 0


@pytest.mark.parametrize("way", ["2>&1 | head", ">&- 2>&-"])
def test_a_sync_is_finished_and_failures_stay_failures(way, cluster, repo):
    repo.write({"good/a.yaml": config_map("a"), "bad/a.yaml": "a: ["})
    good = cluster.sync_arguments(repo, "--path", "good", "-o", "text", "-v")
    assert unread(way, "diff", *good[1:]) == (1, [])  # changes, and not the 2 of an error
    assert unread(way, *good) == (0, [])
    assert (cluster.names(), cluster.lease_holder() or None) == (["a"], None)
    assert unread(way, *good, "--path", "bad") == (1, [])
    assert unread(way, "nonsense") == (2, [])


def test_a_users_command_can_write_to_a_closed_output_and_keeps_its_status(tmp_path, age_key):
    (tmp_path / "s.yaml").write_bytes(age_key.encrypt("a: b\n"))
    arguments = ("--keys", age_key.file, tmp_path / "s.yaml", 'echo "$a" && exit 7')
    assert unread(">&-", "exec-env", *arguments) == (7, [])
