import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.command import KEYHAUL, keyhaul
from tests.support.encrypting import run


@pytest.fixture
def file(stored):
    return stored("a.json", '{"PORT": 5432, "NOTHING": null, "WORD": "a b"}')


def test_values_keep_their_spelling_and_words_need_no_shell(file):
    out = keyhaul("exec-env", "--pristine", file, "--", "/usr/bin/env", "-0").raw
    assert out == b"PORT=5432\0NOTHING=\0WORD=a b\0"
    assert "cannot start absent" in keyhaul("exec-env", file, "absent", "x", status=127).err


def test_what_cannot_be_a_variable_or_one_document_is_refused(stored):
    file = stored("a.yaml", 'a: {b: "\\0"}\n---\nc: d\n')
    assert "--extract" in keyhaul("exec-env", file, "true", status=1).err
    assert "zero byte" in keyhaul("exec-env", "--extract", "a", file, "true", status=1).err
    assert "--document" in run("decrypt", "--output-type", "json", file, status=4).stderr
    assert run("decrypt", "--output-type", "dotenv", "--document", "2", file).stdout == "c=d\n"
    assert run("decrypt", "--extract", "a", file).stdout == 'b: "\\0"\n'
    assert run("decrypt", "--extract", "", file, status=91).stdout == ""
    run("exec-file", "--filename", "../a", file, "true", status=2)


@pytest.mark.parametrize("command", [("exec-env",), ("exec-file", "--no-fifo")])
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 9), (signal.SIGTERM, -signal.SIGTERM)])
def test_signals_and_statuses_pass_through(file, command, number, status):
    # The handler cannot miss a signal: it runs between short sleeps.
    script = "import signal, sys, time\nsignal.signal(2, lambda *_: sys.exit(9))\n"
    script += "print(sys.argv[1], flush=True)\nfor _ in range(6000): time.sleep(0.01)"
    words = ["--", sys.executable, "-c", script, "{}"]
    with subprocess.Popen([*KEYHAUL, *command, file, *words], stdout=subprocess.PIPE) as process:
        path = Path(os.fsdecode(process.stdout.readline().strip()))
        if "--no-fifo" in command:
            assert subprocess.check_output(["stat", "-f", "-c", "%T", path]) == b"tmpfs\n"
            assert path.stat().st_mode & 0o777 == 0o600
        process.send_signal(number)
        assert process.wait(60) == status
    assert not path.exists()


def test_a_pipe_may_be_large_unread_or_read_twice_and_nothing_hangs(stored):
    file = stored("a.bin", b"x" * 300_000)
    assert keyhaul("exec-file", file, "cat {} | wc -c; cat {} || echo once").out.split() == ["300000", "once"]
    assert keyhaul("exec-file", file, "--", "head", "-c1", "{}").out == "x"
    assert not Path(keyhaul("exec-file", file, "echo {}").out.strip()).parent.exists()


def test_in_the_background_the_file_lasts_as_long_as_the_command(file):
    os.mkfifo("answer")
    keyhaul("exec-file", "--background", "--extract", "WORD", file, "exec > answer; cat {}")
    assert Path("answer").read_text() == "a b"


def test_in_the_background_the_command_has_the_variables(file):
    os.mkfifo("answer")
    keyhaul("exec-env", "--background", file, 'echo "$WORD" > answer')
    assert Path("answer").read_text() == "a b\n"


@pytest.mark.parametrize("command", ["exec-env", "exec-file"])
def test_a_command_that_cannot_start_is_no_success(file, command):
    assert "cannot start absent" in keyhaul(command, "--background", file, "--", "absent", status=127).err
    assert "the command is empty" in run(command, file, "", status=2).stderr
    assert "name is empty" in keyhaul(command, "--user", "", file, "true", status=1).err


def test_one_word_after_two_dashes_is_a_program(file):
    Path("my program").write_text('#!/bin/sh\necho "$PORT"\n')
    Path("my program").chmod(0o700)
    assert keyhaul("exec-env", file, "--", "./my program").out == "5432\n"
    assert keyhaul("exec-env", "--", file, "echo $PORT").out == "5432\n"


def test_a_part_does_not_replace_its_file(file):
    before = file.read_bytes()
    Path("link").symlink_to(file)
    run("decrypt", "--extract", "WORD", "--output", "link", file, status=2)
    assert file.read_bytes() == before
    run("decrypt", "--output", file, file)
    assert json.loads(file.read_text())["WORD"] == "a b"


@pytest.mark.parametrize("name", ["git-secret/app/secret.yaml.secret", "git-crypt/app/secret.yaml"])
def test_parts_of_other_tools_files(name):
    fixtures = Path(__file__).parent.parent / "fixtures"
    arguments = (fixtures / name, "--keys", fixtures / "keys/throwaway.asc")
    whole = yaml.safe_load(run("decrypt", *arguments).stdout)
    assert json.loads(run("decrypt", *arguments, "--output-type", "json").stdout) == whole
    out = keyhaul("exec-env", "--extract", "metadata", *arguments, "echo $name").out
    assert out == whole["metadata"]["name"] + "\n"
