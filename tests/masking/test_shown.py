import base64
import json

import pytest

from keyhaul.masking.shown import masked
from keyhaul.redact import MASK, Redactor
from tests.support.manifests import config_map, secret, workload
from tests.support.rendering import rendered


def shown(repo, key=None):
    return [masked(manifest) for manifest in rendered(repo, key=key).manifests]


def test_exactly_what_was_encrypted_is_masked_in_any_kind(repo, age_key):
    text = config_map("a", password="same", public="same") + config_map("untouched", public="x")
    first, second = shown(
        repo.write({"a.yaml": age_key.encrypt(text, "a.yaml", "--encrypted-regex", "password")}), age_key
    )
    assert first["data"] == {"password": MASK, "public": "same"}
    assert second == {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "untouched"},
        "data": {"public": "x"},
    }


@pytest.mark.parametrize("name", ["a.yaml", "one-piece.bin"])
def test_kinds_names_and_keys_of_a_wholly_encrypted_file_are_shown(repo, age_key, name):
    text = workload("web", metadata={"namespace": "shop"}, replicas=3)
    (body,) = shown(repo.write({"a.yaml": age_key.encrypt(text, name)}), age_key)
    assert (body["kind"], body["metadata"]["name"], body["metadata"]["namespace"]) == (
        "Deployment",
        "web",
        "shop",
    )
    assert body["spec"]["replicas"] == body["spec"]["template"]["spec"]["containers"][0]["image"] == MASK


def test_items_of_an_encrypted_list_are_masked(repo, age_key):
    item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "hidden"}}
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": [item]})
    (body,) = shown(repo.write({"a.yaml": age_key.encrypt(text)}), age_key)
    assert (body["metadata"]["name"], body["data"]) == ("a", {"a": MASK})


def test_a_secret_in_clear_is_masked_too(repo):
    assert shown(repo.write({"a.yaml": secret("s", a="b")}))[0]["stringData"] == {"a": MASK}


@pytest.mark.parametrize(
    ("value", "text", "scrubbed"),
    [
        ("hunter2", "bad xhunter2x here", f"bad x{MASK}x here"),
        ("hunter2", base64.b64encode(b"hunter2").decode(), MASK),
        (base64.b64encode(b"hunter2").decode(), "is hunter2", f"is {MASK}"),
        ('a"b\\c<d', r'got "a\"b\\c\u003cd"', f'got "{MASK}"'),
        ("first line\nsecond line", "at: second line", f"at: {MASK}"),
        ("a-very-long-password", "cannot unmarshal `a-very-...` into", f"cannot unmarshal `{MASK}...` into"),
        ("hunter2", "value []byte{0x68, 0x75}", f"value {MASK}"),
        ("a\xa0pass\x1bword", r'"a\u00a0pass\x1bword"', f'"{MASK}"'),
        ("48151623.42", "got &value.valueUnstructured{Value:4.815162342e+07}", f"got {MASK}"),
        ("hunter2", "data: " + base64.b64encode(b"xpassword: hunter2\n").decode(), f"data: {MASK}"),
        ("container", 'at .containers[name="container"]', f'at .containers[name="{MASK}"]'),
        ("12345678", "is 1.2345678e+07", f"is {MASK}"),
        ("pass word/@", "db:pass+word%2F%40@host", f"db:{MASK}@host"),
        ("42", "port 42 gave 422", f"port {MASK} gave 422"),
        ("web", 'deployment "web" is invalid', 'deployment "web" is invalid'),
    ],
)
def test_foreign_text_is_scrubbed_and_stays_readable(value, text, scrubbed):
    redactor = Redactor()
    redactor.learn(lambda: [value])
    assert redactor.scrub(text, public=["web"], keys=["containers"]) == scrubbed


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ['\\"', ".data "])
def test_long_foreign_text_does_not_take_quadratic_time(piece):
    redactor = Redactor()
    redactor.learn(lambda: ["data", "a-long-password"])
    scrubbed = redactor.scrub(piece * 200_000 + "`a-long...`", keys=["data"])
    assert scrubbed == piece * 200_000 + f"`{MASK}...`"
