import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.command import KEYHAUL, keyhaul
from tests.support.encrypting import run
from tests.support.sops import CANARY, Sops
from tests.support.tools import call

FIXTURES = Path(__file__).parent.parent / "fixtures"
SECRET = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\ndata:\n  old: b2xk\nstringData:\n  user: eve\n"
VALUE = json.dumps(CANARY)


@pytest.fixture
def secret(stored):
    return stored("s.yaml", SECRET, "--encrypted-regex", "^(data|stringData)$")


def read(file):
    return yaml.safe_load(call("sops", "decrypt", file))


def changed_lines(file, *arguments):
    before = file.read_text().splitlines()
    run(arguments[0], file, *arguments[1:])
    after = file.read_text().splitlines()
    pairs = zip(before, after, strict=True)
    return [
        at for at, (old, new) in enumerate(pairs) if old != new and not re.search("mac|lastmodified", new)
    ]


def test_no_other_ciphertext_changes_even_among_equal_values(stored):
    file = stored("a.yaml", "l:\n  # note\n  - a\n  - a\n  - b\n---\nl:\n  - a\n")
    assert changed_lines(file, "set", "l[0]", '"b"') == [2]
    assert changed_lines(file, "set", "l.2", '"a"') == [4]
    lines = file.read_text().splitlines()
    run("unset", file, "l[1]")
    assert file.read_text().splitlines()[:4] == [*lines[:3], lines[4]]
    run("set", file, "--document", "2", "n", "-5")
    documents = yaml.safe_load_all(call("sops", "decrypt", file))
    assert list(documents) == [{"l": ["b", "a"]}, {"l": ["a"], "n": -5}]


def test_an_equal_value_is_not_written(secret):
    before = secret.read_bytes()
    assert json.loads(run("set", secret, "data.old", '"old"', "-o", "json").stdout)["changed"] is False
    run("set", secret, "data.old", "--generate", "--if-missing")
    assert secret.read_bytes() == before


def test_a_secrets_data_is_encoded_once(secret):
    wrapped = base64.encodebytes(b"x" * 90).decode()
    run("set", secret, '["data"]["sops"]', '"aHVudGVyMg=="')
    run("set", secret, '["data"]["wrapped"]', json.dumps(wrapped))
    assert "so it was encoded" in run("set", secret, '["data"]["plain"]', '"hunter2"').stderr
    run("set", secret, "data.dotted", '"password"')
    run("set", secret, "data.port", "5432")
    run("set", secret, "data.raw", "--raw", "aHVudGVyMg==")
    assert "may be base64" in run("set", secret, "data.kept", '"aHVudGVyMg=="', status=1).stderr
    run("set", secret, "data.kept", '"aHVudGVyMg=="', "--no-encode")
    run("set", secret, "data.no", VALUE, "--no-encode", status=1)
    Path("key").write_bytes(b"\xff\x00\n")
    run("set", secret, "data.tls.key", "--raw", "--value-file", "key")
    run("set", secret, "stringData.bytes", "--raw", "--value-file", "key", status=1)
    run("set", secret, "stringData.port", "5432")
    assert run("set", secret, "data.random", "--generate", "--length", "40").output == ""
    keyhaul("set", secret, "data.echoed", stdin=b"hunter22\n")
    keyhaul("set", secret, "data.lines", "-", stdin=b"a\nb\n")
    assert "empty" in keyhaul("set", secret, "data.old", status=1).err
    result = read(secret)
    data = {key: base64.b64decode(value) for key, value in result["data"].items()}
    assert re.fullmatch(b"[A-Za-z0-9]{40}", data.pop("random"))
    assert data == {
        **dict.fromkeys(("sops", "plain", "kept"), b"hunter2"),
        "old": b"old",
        "wrapped": b"x" * 90,
        "dotted": b"password",
        "port": b"5432",
        "raw": b"aHVudGVyMg==",
        "tls.key": b"\xff\x00\n",
        "echoed": b"hunter22",
        "lines": b"a\nb\n",
    }
    assert result["stringData"] == {"user": "eve", "port": "5432"}


def test_a_secret_is_known_also_if_its_kind_is_encrypted(stored):
    file = stored("s.yaml", SECRET)
    run("set", file, "data.tls.key", "--raw", "new")
    assert "stringData has this key too" in run("set", file, "data.user", "--raw", "bob").stderr
    assert read(file)["data"] == {"old": "b2xk", "tls.key": "bmV3", "user": "Ym9i"}


def test_if_missing_keeps_a_key_that_the_secret_has_in_its_other_map(secret):
    before = secret.read_bytes()
    run("set", secret, "stringData.old", "--generate", "--if-missing")
    run("set", secret, "data.user", "--generate", "--if-missing")
    assert secret.read_bytes() == before
    run("set", secret, "stringData.old", '""')
    run("set", secret, "stringData.old", '"new"', "--if-missing")
    assert read(secret)["stringData"] == {"user": "eve", "old": "new"}


def test_what_no_secret_can_hold(secret):
    before = secret.read_bytes()
    for path, value, told in (
        ("data", VALUE, "only a map"),
        ("data.a", '{"b": 1}', "only text"),
        ("data.a[0]", VALUE, "only text"),
        (f"data.a={CANARY}", VALUE, "only letters"),
        ("stringData", '{"a b": "c"}', "only letters"),
    ):
        assert told in run("set", secret, path, value, status=1).stderr
    assert "in brackets" in run("set", secret, "data..dockerconfigjson", VALUE, status=7).stderr
    assert secret.read_bytes() == before
    assert run("set", secret, 'data[".dockerconfigjson"]', "--raw", "{}").stderr == ""
    assert run("set", secret, "data.${NAME}", "--raw", "{}").stderr == ""
    assert "only letters" in run("set", secret, '["data"]["a b"]', '"b2xk"').stderr
    assert read(secret)["data"] == {
        "old": "b2xk",
        ".dockerconfigjson": "e30=",
        "${NAME}": "e30=",
        "a b": "b2xk",
    }


@pytest.mark.parametrize("user", ["eve", "bob"])
def test_ignore_mac_mends_the_file_also_if_the_value_is_equal(secret, user):
    secret.write_text(secret.read_text().replace("name: db", "name: edited"))
    run("set", secret, "stringData.user", "--raw", user, status=51)
    assert "mended" in run("set", "--ignore-mac", secret, "stringData.user", "--raw", user).stderr
    assert read(secret) == yaml.safe_load(SECRET.replace("db", "edited").replace("eve", user))


def test_nothing_is_left_in_clear_silently(secret):
    run("set", secret, "stringData.password", VALUE)
    before = secret.read_bytes()
    for arguments in (
        ("stringdata.other", '"s3cr3t-Value"'),
        ("metadata.annotations.password", '"s3cr3t-Value"'),
        ("metadata.annotations.a", "--generate"),
        ("metadata.annotations.a", VALUE),
    ):
        assert "--allow-clear" in run("set", secret, *arguments, status=1).stderr
    assert secret.read_bytes() == before
    assert "in clear" in run("set", secret, "metadata.labels.example.com/tier", '"db"').stderr
    assert "in clear" in run("set", secret, "metadata.annotations.a", "--generate", "--allow-clear").stderr
    assert read(secret)["metadata"]["labels"] == {"example.com/tier": "db"}


def test_a_marker_goes_with_its_value(age_key):
    file, text = Path("a.yaml"), f"# public\na: x\nb: {CANARY}\n".encode()
    file.write_bytes(Sops(Path()).encrypt(text, age=age_key.recipient, unencrypted_comment_regex="public"))
    run("unset", file, "a")
    assert CANARY not in file.read_text()
    assert read(file) == {"b": CANARY}


def test_dots_in_keys(stored):
    file = stored("a.yaml", "a.b: 1\nc: {d: 2}\nc.d: 3\ne: text\n")
    run("set", file, "a.b", "12345678")
    run("set", file, r"c\.d", "4")
    run("set", file, 'c["x.y"].z', "[5]")
    assert "may mean" in run("set", file, "c.d", "0", status=7).stderr
    assert "has no keys" in run("set", file, "e.f", "0", status=1).stderr
    assert read(file) == {"a.b": 12345678, "c": {"d": 2, "x.y": {"z": [5]}}, "c.d": 4, "e": "text"}


def test_every_line_of_a_repeated_key_is_changed(stored):
    file = stored("a.env", "A=1\nB=1\nA=2\nB=2\n")
    run("set", file, "A", "1")
    run("unset", file, "B")
    run("set", file, "x.y", "true")
    run("set", file, "C", "--raw", "new", "--encode")
    assert call("sops", "decrypt", file) == b"A=1\nA=1\nx.y=true\nC=bmV3\n"


@pytest.mark.parametrize(
    ("name", "content", "calls"),
    [
        (
            "a.yaml",
            "l: [a]\n",
            [("sops.mac", VALUE), ("l.x", VALUE), ("[0]", VALUE), ("n", "9" * 30), ("n", "1e999")],
        ),
        (
            "a.env",
            "A=b\n",
            [("A", "{}"), ("sops_mac", VALUE), ('["a=b"]', VALUE), ("A", VALUE, "--output-type=json")],
        ),
        ("a.ini", "[a]\nb=c\n", [("top", VALUE), ("a.b", "[]"), ("a.b", VALUE, "--document=2")]),
        ("a.bin", "bytes", [("other", VALUE), ("data", "null")]),
    ],
)
def test_what_a_file_cannot_hold_is_refused(stored, name, content, calls):
    before = stored(name, content).read_bytes()
    for arguments in calls:
        run("set", name, *arguments, status=1)
    assert Path(name).read_bytes() == before


def test_a_wrong_call_does_not_show_the_value(secret):
    run("set", secret, "a", CANARY, status=7)
    run("set", secret, "a", '"\\ud800"', status=7)
    run("set", secret, "a", "two", CANARY, status=2)
    run("set", secret, "a", "--raw", f"--{CANARY}", status=2)


def test_changes_at_once_lose_none(secret):
    commands = [[*KEYHAUL, "set", secret, f"stringData.k{number}", "--generate"] for number in range(4)]
    processes = [subprocess.Popen(command) for command in commands]
    assert [each.wait(120) for each in processes] == [0] * 4
    assert sorted(read(secret)["stringData"]) == ["k0", "k1", "k2", "k3", "user"]


@pytest.mark.parametrize("name", ["git-secret/app/bytes.bin.secret", "git-crypt/app/bytes.bin"])
def test_other_tools_files_are_refused_by_name(name):
    Path("file").write_bytes((FIXTURES / name).read_bytes())
    assert name.partition("/")[0] in run("set", "file", "a", VALUE, status=1).stderr
