"""SOPS files that lie inside a Secret, judged by the real sops."""

import base64
import json
import textwrap

import pytest
import yaml

from tests.authoring.test_rekey import Team, rule
from tests.authoring.test_rekey import keys as keys
from tests.authoring.test_rekey import sops as sops
from tests.support.keys import SECRET_DATA
from tests.support.manifests import annotated, config_map, manifest
from tests.support.sops import PLAIN, RefusedError

HEAD = "# é stays\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
TAIL = "\ntype: Opaque  # so does this\n"


def b64(text):
    return base64.b64encode(text.encode()).decode()


def in_secret(text, metadata=None):
    return manifest("v1", "Secret", "s", metadata, data={"c.yaml": b64(text)})


def block(text):
    return textwrap.indent(text, "    ")


SHAPES = {
    "plain": lambda text: f"{HEAD}data:\n  c.yaml: {b64(text)}{TAIL}",
    "quoted": lambda text: f"\ufeff{HEAD}data: {{c.yaml: '{b64(text)}'}}{TAIL}",
    "wrapped": lambda text: f"{HEAD}data:\n  c.yaml: |\n{block(textwrap.fill(b64(text), 16))}{TAIL}",
    "text": lambda text: f"{HEAD}stringData:\n  c.yaml: |  # why\n{block(text)}{TAIL}",
    "crlf": lambda text: f"{HEAD}stringData:\n  c.yaml: |\n{block(text)}{TAIL}".replace("\n", "\r\n"),
    "folded": lambda text: HEAD + yaml.dump({"stringData": {"c.yaml": text}}, default_style='"') + TAIL,
    "json": lambda text: json.dumps(yaml.safe_load(in_secret(text)), indent="\t"),
    "list": lambda text: json.dumps({"kind": "List", "items": [yaml.safe_load(in_secret(text))]}),
}


@pytest.fixture
def team(repo, keys, monkeypatch):
    monkeypatch.chdir(repo.path)
    return Team(repo, keys)


@pytest.fixture(scope="module")
def inner(keys, sops):
    return sops.encrypt(**rule(keys, "AB")).decode()


def cut_out(data):
    body = json.loads(data) if data.startswith(b"{") else yaml.safe_load(data)
    body = body.get("items", [body])[0]
    return (
        base64.b64decode(body["data"]["c.yaml"]) if "data" in body else body["stringData"]["c.yaml"].encode()
    )


def assert_rekeyed(data, sops, keys):
    assert [sops.decrypt(cut_out(data), "c.yaml", keys[name].file) for name in "AC"] == [PLAIN, PLAIN]
    with pytest.raises(RefusedError):
        sops.decrypt(cut_out(data), "c.yaml", keys["B"].file)


@pytest.mark.parametrize("shape", SHAPES)
def test_in_a_clear_secret(team, sops, keys, inner, shape):
    team.repo.write({"s.yaml": (before := SHAPES[shape](inner))})
    team.wants("AC")
    (change,) = team.rekey("A")["changes"]
    assert (change["removed"], change["newDataKey"]) == ([f"age {keys['B'].recipient}"], True)
    after = team.state()["s.yaml"]
    assert_rekeyed(after, sops, keys)
    assert all((each in before) == (each in after.decode()) for each in (HEAD, TAIL, "# why", "\ufeff", "\r"))
    assert team.rekey("")["unchanged"] == ["s.yaml"]


@pytest.mark.parametrize(
    ("outer", "options"), [("AB", SECRET_DATA), ("AC", SECRET_DATA), ("AC", ("--encrypted-regex", "^name$"))]
)
def test_in_a_sops_file(team, sops, keys, inner, outer, options):
    team.repo.write(
        {"s.yaml": sops.encrypt(in_secret(inner).encode(), "s.yaml", *options, **rule(keys, outer))}
    )
    team.wants("AC")
    assert team.rekey("A")["reminder"]
    assert_rekeyed(sops.decrypt(team.state()["s.yaml"], "s.yaml", keys["C"].file), sops, keys)


def test_one_that_no_key_opens_stops_all(team, inner):
    team.repo.write({"s.yaml": in_secret(inner)})
    team.wants("C")
    before = team.state()
    (error,) = team.rekey("C", status=1)["errors"]
    assert (error["file"], error["code"], team.state()) == ("s.yaml", "no-key", before)


@pytest.mark.parametrize(
    "files",
    [
        lambda text: {"s.yaml": config_map("c", key=b64(text))},
        lambda text: {"s.yaml": in_secret(text, annotated("keyhaul.dev/decrypt", "disabled"))},
        lambda text: {"s.yaml": "{{ if .x }}\n" + SHAPES["wrapped"](text)},
        lambda text: {"s.yaml": in_secret(text, {"annotations": {"copy": json.dumps({"a": b64(text)})}})},
        lambda text: {"s.tf": f'value = "{b64(text)}"\n'},
        lambda text: {"s.yaml": in_secret(text), ".gitignore": "s.yaml\n"},
    ],
)
def test_what_cannot_be_rekeyed_fails_only_while_it_has_an_old_key(team, inner, files):
    team.repo.write(files(inner)).commit()
    team.wants("AB")
    team.rekey("A")
    team.wants("A")
    assert [each["code"] for each in team.rekey("A", status=1)["errors"]] == ["not-rekeyed"]


def test_one_with_no_rule_fails(team, inner):
    team.repo.write({"s.yaml": in_secret(inner)})
    assert [each["code"] for each in team.rekey("A", status=1)["errors"]] == ["not-rekeyed"]
