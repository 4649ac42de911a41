"""Placeholders in text, against `flux envsubst`."""

import random
import subprocess

import pytest

from keyhaul import limits
from keyhaul.build.substitution.expansion import Expander, UndefinedVariableError, Variables
from keyhaul.errors import InputError, LimitError
from tests.support.tools import call

VALUES = {
    "a": "ab/ab.cb-a",
    "b": "Bab*a?[b]",
    "e": "",
    "n": "2",
    "m": "-3",
    "g": "*b",
    "u": "éßa É",
    "d": "${a}",
}
OPERATORS = ["", ":=", ":-", ":+", ":?", "=", ":", "^", "^^", ",", ",,", ",^", "#", "##", "%", "%%", "-"]
OPERATORS += ["/", "//", "/#", "/%"]
ATOMS = [
    *"aaabbb***??./-:^[]12 $\\",
    "[a-c]",
    "[^a]",
    "]ba[",
    "[c-a]",
    "\\/",
    "\\\\",
    "\\*",
    "$$",
    "-1",
    "+1",
]


def expand(text, values=VALUES, undefined="empty"):
    return Expander(Variables(values, undefined=undefined)).expand(text).text


def expression(chance, depth=0):
    def argument():
        if depth < 2 and chance.random() < 0.2:
            return expression(chance, depth + 1)
        return "".join(chance.choices(ATOMS, k=chance.choice([0, 1, 1, 1, 2, 2, 3, 4])))

    operator = chance.choice(OPERATORS)
    # Flux cuts a character in two when it trims with a wildcard.
    name = chance.choice("aaabbenmgdx" + ("" if depth or operator[:1] in "#%" else "uu"))
    if chance.random() < 0.05:
        return f"${{#{name}}}"
    if operator == ":" and chance.random() < 0.8:
        rest = ":".join(str(chance.randint(-4, 12)).replace("-", "-0") for _ in range(chance.randint(1, 2)))
        rest = chance.choice([rest, "${m}", "${m}:${n}"])
    elif operator.startswith("/"):
        rest = f"{argument()}/{argument()}"
    else:
        rest = "" if operator[:1] in ",^" else argument()
    return (
        chance.choice(["", "", "", "", "$", "$$", "$a"] if depth == 0 else [""])
        + f"${{{name}{operator}{rest}}}"
    )


@pytest.fixture(scope="module")
def expressions():
    chance, good, bad = random.Random(6), {}, []
    for text in dict.fromkeys(expression(chance) for _ in range(20_000)):
        try:
            good[text] = expand(text)
        except InputError:
            bad.append(text)
    return good, bad


def flux_accepts(text, *flags):
    command = ["env", *map("=".join, VALUES.items()), "flux", "envsubst", *flags]
    return subprocess.run(command, input=text.encode(), capture_output=True, timeout=60).returncode == 0


def test_random_expressions_give_what_flux_gives(expressions):
    good, _ = expressions
    output = call("flux", "envsubst", stdin="\n".join(good).encode() + b"\n", env=VALUES)
    assert len(good) > 5000
    assert dict(zip(good, output.decode(errors="surrogateescape").splitlines(), strict=True)) == good


def test_what_is_refused_here_is_refused_by_flux(expressions):
    sample = ["${a-b}", "${a:0:-1}", "${}", "${a", "${a/b}", "${a#}", *expressions[1][:20]]
    for text in sample:
        with pytest.raises(InputError):
            expand(text)
    assert [text for text in sample if flux_accepts(text)] == []


@pytest.mark.parametrize("text", ["${x}", "${a:=${x}}"])
def test_an_undefined_variable_is_an_error_as_in_strict_flux(text):
    assert not flux_accepts(text, "--strict")
    with pytest.raises(UndefinedVariableError) as caught:
        expand(text, undefined="error")
    assert caught.value.variable == "x"


def test_a_default_excuses_an_undefined_variable_and_a_transformation_does_not():
    assert expand("${x:=1}${x:-2}${x=3}${x:+4}${x:?5}${e}", undefined="error") == "12345"
    for text in ("${x^^}", "${#x}", "${x/a/b}", "${x:1}"):
        with pytest.raises(UndefinedVariableError):
            expand(text, undefined="error")


def test_noise_gives_text_or_a_typed_error():
    chance, outcomes = random.Random(7), set()
    pieces = [*ATOMS, *OPERATORS, *["${", "${a", "${u", "}"] * 8, "\0", "\n", "\udc80", "é", "9" * 5000]
    for _ in range(30_000):
        try:
            outcomes.add(type(expand("".join(chance.choices(pieces, k=chance.randint(1, 9))))))
        except InputError as error:
            outcomes.add(type(error))
    assert outcomes - {LimitError} == {str, InputError}


@pytest.mark.parametrize("operator", ["#", "##", "%", "%%"])
def test_many_stars_do_not_backtrack(operator):
    value = "a" * 200_000
    assert expand(f"${{v{operator}{'*a' * 60}*b{'*a' * 60}}}", {"v": value}) == value


@pytest.mark.parametrize(
    "text",
    [
        "${v:=" * 5000 + "}" * 5000,
        "${v//a/" * 8 + "${v}" + "}" * 8,
        "${v}" * 20_000,
        "${v#" + "?" * (limits.PLACEHOLDER_PATTERN + 1) + "}",
    ],
    ids=["depth", "growth", "repeats", "pattern"],
)
def test_limits(text):
    with pytest.raises(LimitError):
        expand(text, {"v": "a" * 1000})


def test_newlines_are_stripped_and_names_are_checked():
    assert expand("${v}", {"v": "a\nb\r\n"}) == "ab"
    for name in ("a-b", "1a", "", "a\n", "é"):
        with pytest.raises(InputError, match="not a valid name"):
            Variables({name: "x"})
