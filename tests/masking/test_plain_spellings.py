import random
import re

from keyhaul import redact


def test_the_short_way_for_plain_values_misses_no_spelling(monkeypatch):
    chance = random.Random(0)
    values = ["".join(chance.choices("aZQcG19_.-=+/ ~", k=chance.randint(1, 9))) for _ in range(5000)]
    values += ["cGFzc3dvcmQx", "ICAg", "e1234567", "12345678"]
    quick = list(map(redact._spellings, values))
    monkeypatch.setattr(redact, "_PLAIN", re.compile("(?!)"))
    assert quick == list(map(redact._spellings, values))
