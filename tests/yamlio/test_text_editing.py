"""An edit of a YAML or JSON text changes the bytes of its value, and no others."""

import json
import random

import pytest
import yaml

from keyhaul.errors import InputError
from keyhaul.yamlio.editing import Text
from keyhaul.yamlio.objects import leaves
from tests.support.random_files import RandomFiles


@pytest.mark.parametrize(
    ("old", "path", "value", "new"),
    [
        ("a:   x   # é c\nb: y", ("a",), "r/i:2@sha256:0f", "a:   r/i:2@sha256:0f   # é c\nb: y"),
        ("é🙂: é\r\na: 'x'\nb: y\r\n", ("a",), "it's", "é🙂: é\r\na: 'it''s'\nb: y\r\n"),
        ('a: "x"', ("a",), "y", 'a: "y"'),
        ("a: &t x\nb: *t\n", ("a",), "z", "a: &t z\nb: *t\n"),
        ("a: &t x\nb: *t # c\n", ("b",), "z", "a: &t x\nb: z # c\n"),
        ("a: !!str 1\n", ("a",), "v2", "a: !!str v2\n"),
        ("a: {b: [x ,y]}\n", ("a", "b", 0), "p,q", 'a: {b: ["p,q" ,y]}\n'),
        ("a: # c\nb: 1\n", ("a",), "x", "a: x # c\nb: 1\n"),
        ("a: one\n  two\nb: 1\n", ("a",), "x", "a: x\nb: 1\n"),
        ("a: >- # c\r\n   x\r\n\r\nb: 1", ("a",), "y", "a: >- # c\r\n   y\r\n\r\nb: 1"),
        ("a: |\n  x\nb: 1\n", ("a",), "y\nz\n", "a: |\n  y\n  z\nb: 1\n"),
        ("a: |\n  x\nb: 1\n", ("a",), "y", "a: |-\n  y\nb: 1\n"),
        ("on: x\n", ("on",), "v", "on: v\n"),
        # What is missing
        (
            "a:\n    b: 1 # c\n# d\ne: 2\n",
            ("a", "f", "g"),
            "x",
            "a:\n    b: 1 # c\n    f:\n        g: x\n# d\ne: 2\n",
        ),
        (
            "a:\r\n  - b: 1",
            ("a", 1),
            {"b": "2", "c": ["x"]},
            'a:\r\n  - b: 1\r\n  - b: "2"\r\n    c:\r\n      - x',
        ),
        ("a:\n- x\nb: 1\n", ("a", 1), "z", "a:\n- x\n- z\nb: 1\n"),
        ("a: |\n  x\n\n", ("b",), 1, "a: |\n  x\nb: 1\n\n"),
        ("a: ~ # c\nb: 1\n", ("a", 0, "k"), "x", "a: # c\n- k: x\nb: 1\n"),
        ("a: []\n", ("a", 0), {"k": "x"}, "a: [{k: x}]\n"),
        ("a: {b: 1}\n", ("a", "c"), True, "a: {b: 1, c: true}\n"),
        ("a: [\n  x # c\n]\n", ("a", 1), "z", "a: [\n  x, # c\n  z\n]\n"),
        ("a: &m {k: 1}\nb:\n  <<: *m\n", ("b", "k"), 2, "a: &m {k: 1}\nb:\n  <<: *m\n  k: 2\n"),
        ("", ("a", "b"), "x", "a:\n  b: x\n"),
        ("# c", ("a",), "x", "# c\na: x\n"),
        ("---\n", ("a",), "x", "---\na: x\n"),
        ("---\n---\nb: 1\n", ("a",), "x", "---\na: x\n---\nb: 1\n"),
    ],
)
def test_only_the_value_changes(old, path, value, new):
    assert Text(old).with_value(0, path, value).text == new


@pytest.mark.parametrize(
    "tag", ["1.10", "true", "2026-01-01", "1e3", "0123", "089", "no", "1_0", "12:30", "null", ""]
)
def test_text_that_would_read_as_another_type_is_quoted(tag):
    assert Text("tag: v1\n").with_value(0, ("tag",), tag).text == f'tag: "{tag}"\n'


def test_a_document_is_added_at_the_end():
    assert Text("a: 1").with_value(1, (), {"b": [1]}).text == "a: 1\n---\nb:\n- 1\n"


def test_json_stays_json():
    old = '{\r\n\t"e": "\\ud83d\\ude42",\r\n\t"a": {"tag": 1}\r\n}'
    new = Text(old, is_json=True).with_value(0, ("a", "tag"), "v2").with_value(0, ("b", 0), "x")
    assert new.text == '{\r\n\t"e": "\\ud83d\\ude42",\r\n\t"a": {"tag": "v2"},\r\n\t"b": ["x"]\r\n}'


@pytest.mark.parametrize(
    ("old", "path", "why"),
    [
        ("a: &m {k: 1}\nb: *m\n", ("b", "k"), "through an alias"),
        ("a: &m {k: {j: 1}}\nb: {<<: *m}\n", ("b", "k", "j"), "through a merge key"),
        ("a: &m {k: 1}\nb: {k: 2, <<: [*m]}\n", ("b", "k"), "through a merge key"),
        ("a: 1\na: 2\n", ("a",), "written twice"),
        ("a: !!float 1\n", ("a",), "a YAML tag"),
        ("a: [1]\n", ("a",), "not one value"),
        ("a: [1]\n", ("a", 2), "no such item"),
        ("a: [1]\n", ("a", "b"), "this is a list"),
        ("a: 1\n", ("a", "b"), "a map or a list is due"),
        ("a: {b}\n", ("a", "b"), "without changing others"),
    ],
)
def test_what_cannot_be_changed_alone_is_refused(old, path, why):
    with pytest.raises(InputError, match=why):
        Text(old).with_value(0, path, "x")


@pytest.mark.parametrize(
    ("old", "path", "new"),
    [
        ("a: 1 # c\r\n# d\r\nb: 2\r\n", ("a",), "# d\r\nb: 2\r\n"),
        ("l:\n- a: 1\n  b: 2\n", ("l", 0, "a"), "l:\n- b: 2\n"),
        ("l:\n- a: 1\n  b: 2\n- x\n", ("l", 0), "l:\n- x\n"),
        ("l:\n- x\nb: 1\n", ("l", 0), "l: []\nb: 1\n"),
        ("l: [a, b]\n", ("l", 1), "l: [a]\n"),
        ("l: {a: 1, b: 2}\n", ("l", "a"), "l: {b: 2}\n"),
    ],
)
def test_removing(old, path, new):
    assert Text(old).without(0, path).text == new


def collections(value, path=()):
    if isinstance(value, dict | list):
        yield path, value
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from collections(child, (*path, step))


@pytest.mark.parametrize("is_json", [False, True])
def test_random_files(is_json):
    for seed in range(150):
        files, pick = RandomFiles(seed), random.Random(seed).choice
        old = (files.json() if is_json else files.yaml()).decode().replace("\n", pick(["\n", "\r\n"]))
        text = Text(old, is_json=is_json)
        expected = text.documents()
        for action in ("set", "add", "remove"):
            path, parent = pick(list(collections(expected))[1:])
            steps = list(parent) if isinstance(parent, dict) else list(range(len(parent)))
            scalars = [step for step in steps if not isinstance(parent[step], dict | list)]
            if action == "add":
                step, value = (
                    "new" if isinstance(parent, dict) else len(parent),
                    {"k": [files.text(), {"j": 1}]},
                )
                text = text.with_value(path[0], (*path[1:], step), value)
                parent.update({step: value}) if isinstance(parent, dict) else parent.append(value)
            elif action == "set" and scalars:
                step, value = pick(scalars), files.text()
                text, parent[step] = text.with_value(path[0], (*path[1:], step), value), value
                assert (
                    sum(a != b for a, b in zip(old.split("\n"), text.text.split("\n"), strict=True)) <= 1
                ), seed
                other_reader = (
                    [json.loads(text.text)] if is_json else list(yaml.load_all(text.text, yaml.CBaseLoader))
                )
                assert dict(leaves(other_reader))[(*path, step)] == value, seed
            elif action == "remove" and steps:
                text = text.without(path[0], (*path[1:], step := pick(steps)))
                del parent[step]
            assert repr(text.documents()) == repr(expected), (seed, action)
