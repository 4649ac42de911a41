"""A manifest means to keyhaul what it means to the real kubectl."""

import json

import pytest
import yaml

from keyhaul.yamlio.objects import dump_yaml, load_yaml, to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from tests.support.random_files import PLAIN_SCALARS, RandomFiles
from tests.support.tools import call

HEAD = {"apiVersion": "example.invalid/v1", "kind": "Sample", "metadata": {"name": "sample"}}
HEAD_TEXT = "".join(f"{key}: {json.dumps(value)}\n" for key, value in HEAD.items())
# JSON cannot hold the others, so kubectl refuses them.
FINITE = [text for text in PLAIN_SCALARS if text not in (".inf", "-.inf", ".nan")]
SCALARS = [
    *FINITE,
    *(
        "Y",
        "NO",
        "oFF",
        "Null",
        "TRUE",
        "tRUE",
        "00",
        "-0",
        "-0.0",
        "0b2",
        "-0b11",
        "+0x1f",
        "0O17",
        "1_",
        "_1",
    ),
    *(
        "1.",
        ".",
        "+",
        "1e+06",
        "1E3",
        "1.5e",
        "1e999",
        "0.1_5",
        "1:2:3",
        "-9223372036854775808",
        "0X1F",
        "<<",
    ),
    *(
        "!!str 12",
        "!!int '12'",
        "!!float 1",
        "!!bool yes",
        "!!null ''",
        "!!binary aGk=",
        "!custom 12",
        "! 12",
    ),
    *("!!timestamp 2024-01-02", "'yes'", '"\\u00e9\\n"', "{a: 1, a: 2}", "{'<<': {a: 1}}"),
]
KEYS = ["9000", "0x10", "on", "n", "true", "1.5", "1e3", "1e10", "2024-01-02", "0644", "'010'"]
MERGES = """\
spec:
  a: &a {x: 1, y: 1}
  b: &b {y: 2, z: 2}
  below: {<<: *a, x: 3}
  above: {x: 3, <<: *a}
  several: {<<: [*a, *b]}
  alias: *b
"""


def through_kubectl(text: str):
    command = ("kubectl", "annotate", "--local", "--filename=-", "a=b", "--output=json")
    return json.loads(call(*command, stdin=text.encode()))["spec"]


def through_keyhaul(text: str):
    return to_object(*parse_yaml(text, kubectl_dialect))["spec"]


def typed(value):
    """Python holds True equal to 1, but a large float unequal to its own digits."""
    if isinstance(value, dict):
        return {key: typed(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    if isinstance(value, bool):
        return (bool, value)
    return float(value) if isinstance(value, int) and abs(value) > 2**53 else value


@pytest.mark.parametrize(
    "body",
    [
        "spec:\n" + "".join(f"  {json.dumps(text)}: {text}\n" for text in SCALARS),
        "spec:\n" + "".join(f"- {text}: 1\n" for text in KEYS),
        MERGES,
    ],
    ids=["scalars", "keys", "merges"],
)
def test_reads_yaml_as_kubectl_does(body):
    assert typed(through_keyhaul(HEAD_TEXT + body)) == typed(through_kubectl(HEAD_TEXT + body))


def test_large_whole_numbers_get_the_digits_that_kubectl_gives_them():
    text = HEAD_TEXT + "spec: [6.710075045950137e+16, 9007199254740993, 9223372036854775807]"
    assert through_keyhaul(text) == through_kubectl(text)


def test_reads_json_as_kubectl_does():
    spec = r'{"<<": {"a": 1}, "twice": 1, "twice": 2, "n": [1.0, 1e3, -0], '
    spec += r'"s": ["\ud800", "\\ud800", "\ud83d\ude42"]}'
    text = f'{json.dumps(HEAD)[:-1]}, "spec": {spec}}}'
    assert to_object(parse_json(text))["spec"] == through_kubectl(text)


def test_every_reader_gets_the_same_objects_back_from_a_dump():
    strings = [*SCALARS, *PLAIN_SCALARS, "\u2028", "a\u2029\nb", "\x85\n", " a\nb", "\ta\nb", "a\n\n", "\n"]
    spec = [strings, dict.fromkeys(strings, 1), *(RandomFiles(seed).tree() for seed in range(200))]
    text = dump_yaml([{**HEAD, "spec": spec}])
    readings = [through_kubectl(text), through_keyhaul(text), yaml.safe_load(text)["spec"]]
    for reading in [*readings, load_yaml(text.encode())[0]["spec"]]:
        for got, expected in zip(reading, spec, strict=True):
            assert typed(got) == typed(expected)


def test_a_dump_keeps_order_and_bytes_and_uses_no_alias():
    shared = {"z": "\udcff", "a": 1}
    text = dump_yaml([{"b": shared, "a": shared}, {}])
    assert "&" not in text
    assert json.dumps(load_yaml(text.encode())) == json.dumps([{"b": shared, "a": shared}, {}])
