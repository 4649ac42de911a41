"""Input that once took quadratic time. At this length that is many minutes, so the time-out tells."""

import pytest

from keyhaul.build.godotenv import parse_godotenv
from keyhaul.dialects.helm.release import ValuesSource
from keyhaul.dialects.helm.values import merge_values
from keyhaul.errors import InputError
from keyhaul.secrets.file import File
from keyhaul.secrets.sops.ini import parse_ini
from keyhaul.source.versions import best_match

pytestmark = pytest.mark.timeout(60)

LONG = 300_000


def test_dotenv():
    assert parse_godotenv("a=" + "b" * LONG) == {"a": "b" * LONG}


def test_the_secret_values_of_a_hidden_file():
    value = "b" + " " * LONG + "c"
    assert value in list(File("a.env", f'a="{value}" \r\n'.encode(), wholly_secret=True).secret_values())


def test_a_target_path_that_helm_refuses():
    text = "{,a=" * LONG
    assert merge_values({}, [(ValuesSource("Secret", "s", target_path="a"), text)]) == {"a": text}


@pytest.mark.parametrize(
    "read",
    [
        lambda: parse_ini('"' * LONG),
        lambda: best_match(["1.0.0"], "(" * LONG),
        lambda: best_match(["1.0.0"], " " * LONG + "!"),
    ],
    ids=["ini", "versions", "spaces in versions"],
)
def test_a_refusal(read):
    with pytest.raises(InputError):
        read()
