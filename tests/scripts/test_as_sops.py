"""The kinds of call that sops's manual shows, made with sops and with keyhaul."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support.command import KEYHAUL
from tests.support.encrypting import run
from tests.support.tools import call

FILES = {
    "a.yaml": """\
# about the apps
app2:
    db:
        user: eve
        port: 5432
    key: |
        first line
        second line
    ratio: 1.5
    enabled: true
an_array:
    - one
    - two
    - three
noted:
    # a comment is an item to sops
    - first
    - second
nested:
    - name: a
      tags: [x, y]
flat:
    text: "a <b>\\nc"
    whole: 2.0
    large: 1.0e+21
    count: 7
    enabled: false
nothing: null
""",
    "a.json": '{"app2": {"key": "k", "port": 5432}, "an_array": ["one", "two", {"a": true}]}',
    "a.env": "# note\nUSER=eve\nQUOTED='a b'\nLINES=a\\nb\n",
    "a.ini": "[db]\nuser = eve\nport = 5432\n",
    "a.bin": b"\x00\xffbytes\n",
}
MAP = '{"uid1":null,"uid2":1000,"uid3":["bob"]}'


def both(file, *arguments, stdin=b""):
    """Status, output, and what sops then reads in the file: first after sops, then after keyhaul."""
    before, results = file.read_bytes(), []
    for is_sops in (True, False):
        if is_sops:
            done = subprocess.run(["sops", *arguments], input=stdin, capture_output=True, timeout=60)
            status, out = done.returncode, done.stdout
        elif stdin:
            done = subprocess.run([*KEYHAUL, *arguments], input=stdin, capture_output=True, timeout=60)
            status, out = done.returncode, done.stdout
        else:
            result = CliRunner().invoke(root, arguments, catch_exceptions=False)
            assert "unexpected" not in result.stderr
            status, out = result.exit_code, result.stdout_bytes
        results.append((status, out, file.read_bytes() == before or call("sops", "decrypt", file)))
        file.write_bytes(before)
    return results


READS = {
    "a.yaml": [
        *(
            ("--extract", path)
            for path in ('["app2"]["key"]', '["an_array"][1]', "['app2']['db']", '["an_array"]')
        ),
        *(
            ("--extract", path)
            for path in ('["nested"]', '["noted"][1]', '["nothing"]', '["absent"]', '["an_array"][3]', '["a"')
        ),
        *(("--extract", f'["app2"]{path}') for path in ('["db"]["port"]', '["ratio"]', '["enabled"]')),
        *(
            ("--extract", path, "--output-type", "json")
            for path in ('["nested"]', '["app2"]', '["app2"]["ratio"]')
        ),
        *(("--output-type", format) for format in ("json", "yaml", "dotenv", "ini", "binary")),
        ("--extract", '["flat"]', "--output-type", "dotenv"),
    ],
    "a.json": [("--output-type", "yaml"), ("--extract", '["app2"]["port"]'), ("--extract", '["an_array"]')],
    "a.env": [("--output-type", "json"), ("--output-type", "yaml"), ("--extract", '["LINES"]')],
    "a.ini": [
        ("--output-type", "json"),
        ("--extract", '["db"]["port"]'),
        ("--extract", '["db"]', "--output-type", "dotenv"),
    ],
    "a.bin": [
        ("--extract", '["data"]'),
        ("--input-type", "binary", "--output-type", "binary"),
        ("--output-type", "json"),
    ],
}
CHANGES = {
    "a.yaml": [
        ("set", '["app2"]["key"]', '"app2keystringvalue"'),
        ("set", '["an_array"][1]', '"secretuser2"'),
        ("set", '["an_array"][1]', MAP),
        ("set", '["an_array"][9]', "true"),
        ("set", '["noted"][1]', '"changed"'),
        ("set", '["new"][0]["deep"]', "1.5"),
        ("set", '["app2"]["db"]', "null"),
        ("set", '["app2"]["key"]["below"]', '""'),
        ("set", '["app2"]["key"]', "not JSON"),
        ("set", '["app2"', '"x"'),
        ("set", "--idempotent", '["an_array"][0]', '"one"'),
        ("unset", '["app2"]["key"]'),
        ("unset", '["an_array"][1]'),
        ("unset", '["absent"]'),
        ("unset", "--idempotent", '["absent"]'),
    ],
    "a.json": [("set", '["an_array"][1]', MAP), ("unset", '["app2"]')],
    "a.env": [("set", '["NEW"]', '"a\\nb"'), ("unset", '["USER"]')],
    "a.ini": [
        ("set", '["db"]["user"]', '"a;b"'),
        ("set", '["web"]["a"]', '"b"'),
        ("unset", '["db"]["port"]'),
    ],
    "a.bin": [("set", '["data"]', '"text"')],
}


@pytest.mark.parametrize("name", FILES)
def test_decrypt(stored, name):
    file = stored(name, FILES[name])
    results = {options: both(file, "decrypt", *options, name) for options in READS[name]}
    assert {options: pair for options, pair in results.items() if pair[0] != pair[1]} == {}
    assert results[READS[name][0]][0][1]


@pytest.mark.parametrize("name", FILES)
def test_set_and_unset(stored, name):
    file, results = stored(name, FILES[name]), {}
    for command, *rest in CHANGES[name]:
        flags = [each for each in rest if each.startswith("--")]
        results[command, *rest] = both(file, command, *flags, name, *rest[len(flags) :])
    assert {options: pair for options, pair in results.items() if pair[0] != pair[1]} == {}
    assert results[CHANGES[name][0]][0][2] is not True


def test_values_and_files_from_elsewhere(stored):
    file = stored("a.yaml", FILES["a.yaml"])
    Path("value").write_text(MAP + "\n")
    for arguments, stdin in [
        (("set", "--value-file", "a.yaml", '["an_array"][1]', "value"), b""),
        (("set", "--value-stdin", "a.yaml", '["an_array"][1]'), MAP.encode() + b"\n"),
        (("decrypt", "--input-type", "yaml", "--output-type", "json"), file.read_bytes()),
        (("decrypt", "--filename-override", "b.yaml", "--output", "/dev/stdout"), file.read_bytes()),
    ]:
        theirs, ours = both(file, *arguments, stdin=stdin)
        assert ours == theirs
        assert ours[0] == 0
    run("decrypt", "--output", "out", "a.yaml", env={"KEYHAUL_OUTPUT": "json"})
    assert Path("out").read_bytes() == call("sops", "decrypt", "a.yaml")
    assert Path("out").stat().st_mode & 0o777 == 0o600
    assert run("decrypt", "a.yaml", env={"KEYHAUL_OUTPUT": "json"}).stdout_bytes == Path("out").read_bytes()


def test_statuses_of_files_that_do_not_open(stored, monkeypatch):
    file = stored("a.yaml", "a: b\nc_unencrypted: d\n")
    sound = file.read_bytes()
    for status, data in ((51, sound.replace(b": d\n", b": e\n")), (25, b"z" + sound)):
        file.write_bytes(data)
        assert both(file, "set", "a.yaml", '["a"]', '"x"') == [(status, b"", True)] * 2
    file.write_bytes(sound)
    monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    for arguments in (
        ("unset", "a.yaml", '["a"]'),
        ("exec-env", "a.yaml", "true"),
        ("exec-file", "a.yaml", "true"),
    ):
        assert both(file, *arguments) == [(128, b"", True)] * 2
    run("decrypt", "--extract", "a", "a.yaml", status=1)  # as released


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (("exec-env", "out.json", "echo secret: $database_password; exit 3"), b"\n"),
        (("exec-env", "--same-process", "out.json", "sh"), b"echo $database_password"),
        (("exec-env", "--pristine", "out.json", "/usr/bin/env | /usr/bin/sort"), b"\n"),
        (("exec-file", "out.json", "test -p {} && basename {} && cat {}; exit 4"), b"\n"),
        (
            ("exec-file", "--no-fifo", "out.json", "TMPFILE={} sh"),
            b"test -f $TMPFILE && cat $TMPFILE $TMPFILE",
        ),
        (
            (
                "exec-file",
                "--filename",
                "a.env",
                "--output-type",
                "dotenv",
                "out.json",
                "basename {}; cat {}",
            ),
            b"\n",
        ),
        (("exec-env", "--user", "nobody", "out.json", "id; echo $database_password"), b"\n"),
        (("exec-file", "--user", "nobody", "out.json", "id; cat {}"), b"\n"),
    ],
)
def test_exec(stored, arguments, stdin):
    file = stored("out.json", json.dumps({"database_password": "a b\n'c'", "ON": True, "RATIO": 0.5}))
    theirs, ours = both(file, *arguments, stdin=stdin)
    assert ours == theirs
    assert ours[1] or "--user" in arguments  # for which both need root
