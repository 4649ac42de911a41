"""Comparing two versions of one object."""

import base64

import pytest

from keyhaul.apply.secret_paths import covers, joined, secret_paths
from keyhaul.model import Manifest, Mask
from keyhaul.review.diff.fields import field_changes
from keyhaul.yamlio.objects import leaves


def side(kind="Thing", secret_keys=(), metadata=None, **fields):
    """A value is secret if it starts with a dollar sign."""
    body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "it", **(metadata or {})}, **fields}
    secret = frozenset(path for path, value in leaves(body) if str(value)[:1] == "$")
    return Manifest(body, "a.yaml", 1, Mask(secret, frozenset(secret_keys)))


def changes(before, after, **options):
    return [
        (each.path, each.change, *(["secret"] if each.is_secret else []), each.before, each.after)
        for each in field_changes(before, after, **options)
    ]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": 1}, {"a": True}, [("spec.a", "changed", 1, True)]),
        ({"a": None, "b": {}}, {"c": []}, []),
        ({"a.b/c": ""}, {}, [('spec["a.b/c"]', "removed", "", None)]),
        ({"a": 1}, {"a": {"b": 2}}, [("spec.a", "removed", 1, None), ("spec.a.b", "added", None, 2)]),
        (["x", "y"], ["w", "x", "y"], [("spec[0]", "added", None, "w")]),
        (env(A="1", B="2"), env(A="1", B="3"), [("spec[name=B].value", "changed", "2", "3")]),
        (env(A="1", B="2"), env(B="2", A="1"), [("spec.(order)", "changed", "0 1", "1 0")]),
        ({"a": "$old"}, {"a": "new"}, [("spec.a", "changed", "secret", None, None)]),
        ({"a": "old"}, {"a": "$new"}, [("spec.a", "changed", "secret", None, None)]),
        ({"a": "$secret"}, {"a": "$secret", "b": "x$secret"}, [("spec.b", "added", "secret", None, None)]),
        (
            [{"name": "$who", "n": 1}],
            [{"name": "$who", "n": 2}],
            [("spec[0].n", "changed", 1, 2)],
        ),
    ],
)
def test_changes(before, after, expected):
    assert changes(side(spec=before), side(spec=after)) == expected


def test_a_secret_is_compared_by_key_in_either_spelling():
    data = {key: base64.b64encode(b"one").decode() for key in ("same", "changed", "removed")}
    after = side("Secret", stringData={"same": "one", "changed": "two", "added": "three"})
    assert changes(side("Secret", data=data), after) == [
        (f"data.{name}", name, "secret", None, None) for name in ("added", "changed", "removed")
    ]


def test_bookkeeping_is_left_out_and_copies_are_hidden():
    annotations = {"keyhaul.dev/sync": "a/b", "copy": '{"apiVersion":"v1"}', "checksum/secret": "00"}
    before = side(metadata={"uid": "1", "annotations": annotations}, status={"ready": True})
    assert changes(before, side()) == [
        ('metadata.annotations["checksum/secret"]', "removed", "secret", None, None),
        ("metadata.annotations.copy", "removed", "secret", None, None),
    ]


def test_secret_keys_and_doubtful_names_are_not_in_paths():
    before = side("Secret", [("stringData", "who")], stringData={"who": "x"}, spec=[{"name": "whom"}])
    found = changes(before, side("Secret"), is_doubtful=lambda *_: True)
    assert [each[0] for each in found] == ["data.<masked>", "spec[0].name"]
    assert "who" not in str(found)


def test_recorded_paths_hold_no_secret_key_and_stay_few():
    manifest = side(secret_keys=[("data", "who")], data={"who": {"a": "$1"}}, spec=env(A="$2", B="3"))
    assert secret_paths(manifest) == (("data", "*"), ("spec", "[]", "value"))
    many = joined(("data", str(number)) for number in range(100))
    assert many == (("data",),)
    assert covers(many, ("data", "7"))
    assert not covers(many, ("spec", "7"))
