import pytest

from keyhaul import limits
from keyhaul.errors import InputError, LimitError
from keyhaul.yamlio.objects import dump_yaml, load_yaml, to_object
from keyhaul.yamlio.parse import parse_json, parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from tests.support.sops import CANARY, failure, told


@pytest.mark.parametrize(
    "second_line",
    [
        'b: "{}',
        "b: {}: x",
        "b: *{}",
        "\tb: {}",
        "b: @{}",
        'b: "\\q{}"',
        "b: {{{{{}}}}}",
        "<<: {}",
        "b: !!binary é{}",
    ],
)
def test_an_error_gives_the_line_and_quotes_nothing(second_line):
    with pytest.raises(InputError) as caught:
        load_yaml(f"a: 1\n{second_line.format(CANARY)}".encode())
    assert told(caught.value)
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("data", "expected"), [(b"a: caf\xe9", "not UTF-8"), (b"a: \0", "control character")]
)
def test_a_file_that_is_not_text_is_refused(data, expected):
    assert expected in failure(InputError, load_yaml, data)


@pytest.mark.parametrize("text", [f'{{"a": "{CANARY}', f'{{"a": {CANARY}}}', "{} {}", '{"a": NaN}', ""])
def test_bad_json_is_refused_without_a_quote(text):
    assert "not valid JSON" in failure(InputError, parse_json, text)


PARSERS = {
    "json": parse_json,
    "yaml": lambda text: parse_yaml(text, sops_dialect)[0],
    "yaml with comments": lambda text: parse_yaml(f"{text} # note", sops_dialect, keep_comments=True)[0],
}


@pytest.mark.parametrize("parser", PARSERS)
def test_nesting_works_up_to_the_limit_and_is_refused_beyond(parser):
    def nested(depth):
        return PARSERS[parser]('{"a": ' * depth + "{}" + "}" * depth)

    deepest = to_object(nested(limits.NESTING - 1))
    assert load_yaml(dump_yaml([deepest]).encode()) == [deepest]
    for depth in (limits.NESTING, 100_000):
        assert "nested more than" in failure(LimitError, nested, depth)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "k0: &a0 x\n" + "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases expand",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases expand"),
        ("k0: &a0 x\n" + "".join(f"k{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300)), "nested more than"),
        ("a: &a [*a]", "no earlier anchor"),
    ],
    ids=["many", "long", "deep", "circular"],
)
def test_aliases_cannot_blow_a_small_file_up(text, expected):
    assert expected in failure(InputError, load_yaml, text.encode())
