"""Seeded mutation, and the rule that every input is held to. `make fuzz` tries more, with a new seed."""

import copy
import os
import random
import re
import traceback
from collections import Counter

import pytest

from keyhaul.errors import BugError, KeyhaulError

SCALE = float(os.environ.get("FUZZ_SCALE", "1"))
SEED = os.environ.get("FUZZ_SEED", "0")
CANARY = "canary7Qx2Lm9"

never_hangs = pytest.mark.timeout(120 * max(SCALE, 1))

_PIECES = [
    *(bytes([each]) for each in b"\0\t\n\r \"'`#;:=,.-?*&!|>%@$\\/[]{}()0\x7f\x80\xff"),
    *(each.encode() for each in "\ufeff\x85\u2028\xa0²٣İ😀"),
    *(b"\r\n", b"\n---\n", b"\n...\n", b"\n  ", b"\n- ", b": ", b" # note", b"\n# note\n", b'"""', b".."),
    *(b"&a ", b"*a", b"<<: ", b"? ", b"!!binary ", b"!!int ", b"!!float ", b"!!timestamp ", b"!!bool "),
    *(b"|+9\n", b">-\n", b"%YAML 1.1\n", b"\\ud800", b"\\U00110000", b"\\x00", b"\xed\xa0\x80", b"[]", b"{}"),
    *(b"null", b"true", b".nan", b"1e999", b"-1", b"0x", b"0o9", b"9" * 5000, b"2024-13-45T99:00:00Z"),
    *(b"sops", b"sops_", b"__map_", b"__list_", b"[sops]\n", b"ENC[AES256_GCM,", b"${", b"{{", b"[99999]"),
]
_WRONG_VALUES = [
    *(
        None,
        True,
        0,
        -1,
        2**70,
        1.5,
        float("inf"),
        "",
        " ",
        "x",
        ".",
        "..",
        "/",
        "../..",
        "a/b",
        "a=b",
        "=",
        "*",
    ),
    *(
        "[",
        "{",
        "(",
        "${",
        "{{",
        "{{ .x }}",
        "\\",
        "\0",
        "\n",
        "²",
        "é" * 300,
        "9" * 5000,
        "a: b",
        "- a",
        "[]",
    ),
    *([], [None], [1], [""], ["x"], [[]], [{}], [{"name": 1}], {}, {"": ""}, {"a": None}, {"a": {"b": [1]}}),
]


def mutated(chance: random.Random, data: bytes) -> bytes:
    for _ in range(chance.choice((1, 1, 1, 2, 3, 6))):
        data = chance.choice((_splice, _splice, _change_a_word, _move_a_line))(chance, data)
    return data


def _splice(chance, data):
    start = chance.randint(0, len(data))
    end = start + chance.choice((0, 0, 0, 1, 1, 4, 30, len(data)))
    new = chance.choice((b"", chance.randbytes(1), data[start:end][:30] * 3, *chance.choices(_PIECES, k=4)))
    return data[:start] + new + data[end:]


def _change_a_word(chance, data):
    words = re.split(rb"([\s,:=]+)", data)
    words[chance.randrange(0, len(words), 2)] = chance.choice(chance.choice((words, _PIECES)))
    return b"".join(words)


def _move_a_line(chance, data):
    lines = data.split(b"\n")
    line = chance.choice(lines) if chance.random() < 0.5 else lines.pop(chance.randrange(len(lines)))
    lines.insert(chance.randint(0, len(lines)), chance.choice((line, b"  " + line, line.lstrip(), b"")))
    return b"\n".join(lines)


def misshapen(chance: random.Random, document):
    """A copy in which one value is missing, or has another type or shape."""
    document = copy.deepcopy(document)
    parent, key = chance.choice(list(_slots(document)))
    old, kind = parent[key], chance.random()
    if kind < 0.07:
        del parent[key]
    elif kind < 0.15:
        parent[key] = chance.choice(([old], {"name": old}))
    elif kind < 0.45 and isinstance(old, str):
        parent[key] = mutated(chance, old.encode()).decode(errors="replace")
    else:
        parent[key] = copy.deepcopy(chance.choice(_WRONG_VALUES))
    return document


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def words_of(error: KeyhaulError) -> str:
    return "\n".join([str(error), *error.details, error.hint or ""])


def fuzz(attempt, samples, count, mutate=mutated):
    """`attempt` raises, or returns the errors that it met. Each sample must be sound as it is."""
    assert [words_of(error) for sample in samples for error in attempt(sample) or ()] == []
    outcomes, defects = Counter(), {}
    for number in range(int(count * SCALE)):
        chance = random.Random(f"{SEED}/{number}")
        given = mutate(chance, chance.choice(samples))
        try:
            errors = attempt(given) or ()
        except KeyhaulError as error:
            errors = [error]
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if "keyhaul" in frame.filename or frame is frames[0]][-1]
            defects.setdefault(f"{type(error).__name__} at {place.filename}:{place.lineno}", (number, given))
            continue
        outcomes[errors[0].code if errors else "accepted"] += 1
        for error in errors:
            if isinstance(error, BugError) or CANARY in words_of(error):
                defects.setdefault(error.message[:80], (number, words_of(error), given))
    print(f"{int(count * SCALE)} inputs: {dict(outcomes)}")
    report = "\n".join(f"{what}: {case!r:.1500}" for what, case in defects.items())
    assert not defects, f"SEED={SEED} SCALE={SCALE:g}\n{report}"
    return outcomes
