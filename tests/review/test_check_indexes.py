"""What `check` looks up, against the plain search that it stands for."""

import json

import pytest

from keyhaul.errors import InputError
from keyhaul.review.check.lines import Lines
from keyhaul.review.check.renders.clear_text import ClearText
from keyhaul.secrets.sops.creation_rules import parse_config


def test_clear_text_holds_each_piece_of_a_line_and_nothing_else():
    lines = [b'  - name: "a b"', b'{"k": "v, w", "l": [1]}', b"A=b=c\r", b"p: ENC[hidden]"]
    text = ClearText([b"\n".join(lines[:2]), b"\n".join(lines[2:])])
    for line in lines[:3]:
        assert all(line[a:b].strip() in text for a in range(len(line)) for b in range(a, len(line) + 1))
    assert [each for each in (b"hidden", b"name: a b", b"}A", b"a  b") if each in text] == []


def test_lines_of_json():
    lines = Lines(b'{"a": {\n"k": "say \\"b\\""},\n"b": [{\n"k": 2}]}')
    paths = [("a", "k"), ("b",), ("b", 0, "k"), ("b", "gone"), ()]
    assert [lines.in_json(path) for path in paths] == [2, 3, 4, 3, 1]


def test_the_first_of_many_rules_governs():
    patterns = [*(rf"^team-{n}/.*\.yaml$" for n in range(1100)), "(?i)SECRET", "^team-7/", "é$"]

    def config(*more):
        rules = [{"path_regex": each} for each in (*patterns, *more)]
        return parse_config(json.dumps({"creation_rules": rules}).encode(), "a/.sops.yaml")

    sound, broken = config(), config("*", "")
    expected = {"team-7/secret.yaml": 7, "team-7/secret": 1100, "team-7/x": 1101, "café": 1102}
    for path, number in expected.items():
        assert sound.rule_for(f"a/{path}") is sound.rules[number]
        assert broken.rule_for(f"a/{path}") is broken.rules[number]
    assert sound.rule_for("a/other") is None
    with pytest.raises(InputError, match="does not compile"):
        broken.rule_for("a/other")
