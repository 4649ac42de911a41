"""An earlier password goes into a text that has changed around it."""

import pytest

from keyhaul.engine.generated.text import carried_over


def pem(*lines):
    return "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----", ""])


@pytest.mark.parametrize(
    ("new", "other", "old", "expected"),
    [
        ("aaaa", "bbbb", "kept", "kept"),
        ("a!a'a", "b bb~", "k{e}pt", "k{e}pt"),
        ("aaaa", "bbbb", "k-e.pt", "k-e.pt"),
        ("$2a$10$aaaa", "$2a$10$bbbb", "$2a$10$ke.pt", "$2a$10$ke.pt"),
        ("db://u:aaaa@new", "db://u:bbbb@new", "db://u:kept@old", "db://u:kept@new"),
        ("db://u:aaaa@new:5432", "db://u:bbbb@new:5432", "db://u:kept@old", "db://u:kept@new:5432"),
        ("tls=on\nkey=a!a\n", "tls=on\nkey=bb~\n", "gone=1\nkey=k{t\n", "tls=on\nkey=k{t\n"),
        ("a=aaaa\nb=cccc", "a=bbbb\nb=dddd", "a=one1\nx=1\nb=two2", "a=one1\nb=two2"),
        (
            pem("same", "aaaa"),
            pem("same", "bbbb"),
            pem("kept", "whole", "Ag=="),
            pem("kept", "whole", "Ag=="),
        ),
        ("new\n" + pem("aaaa"), "new\n" + pem("bbbb"), "old\n" + pem("kept"), "new\n" + pem("kept")),
    ],
)
def test_only_the_generated_parts_are_carried_over(new, other, old, expected):
    assert carried_over(new, other, old) == expected
