"""The merge by key path, in process."""

import pytest

from keyhaul.authoring.merge.merge import merge_files
from keyhaul.authoring.merge.trees import merge_documents
from keyhaul.authoring.opened_file import data_key_of
from keyhaul.authoring.plaintext.parse import format_of, parse_plaintext
from keyhaul.authoring.wrapping import Wrapper
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import Format, format_plaintext, parse_sops
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.sops.selection import DEFAULT_RULE
from tests.support.keys import AgeKey
from tests.support.sops import CANARY, RefusedError, Sops, told

OLD, NEW, NEWER = (bytes([number]) * 32 for number in range(3))


def trees(text, name="a.yaml"):
    return parse_plaintext(text.encode(), format_of(name), name, DEFAULT_RULE).documents


def objects(**values):
    return "---\n".join(f"metadata: {{name: {name}}}\nv: {value}\n" for name, value in values.items())


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("{a: 1, b: 1}", "{a: 2, b: 1}", "{a: 1, b: 2}", "{a: 2, b: 2}"),
        ("{a: 1, b: 1}", "{b: 1, c: 1}", "{a: 1, d: 1}", "{c: 1, d: 1}"),
        ("{a: 1, b: 1}", "{a: 2, b: 1}", "{b: 1, a: 1}", "{b: 1, a: 2}"),
        ("{a: 1, b: 1}", "{a: 1, b: 2}", "{a: true, b: 1}", "{a: true, b: 2}"),
        ("a: 1", "{a: 1, m: {x: 1}}", "{a: 1, m: {y: 1}}", "{a: 1, m: {x: 1, y: 1}}"),
        ("l: [a, b, c]", "l: [x, a, b, c]", "l: [a, b, z]", "l: [x, a, b, z]"),
        ("l: [a, b, c]", "l: [b, c]", "l: [a, z, c, d]", "l: [z, c, d]"),
        ("l: [a, b, c]", "l: [b, c, a]", "l: [b, c]", "l: [b, c]"),
        ("l: [{a: 1, b: 1}]", "l: [{a: 2, b: 1}]", "l: [{a: 1, b: 2}]", "l: [{a: 2, b: 2}]"),
        (
            "l: [{name: a}]",
            "l: [{name: a}, {name: b}]",
            "l: [{name: a}, {name: c}]",
            "l: [{name: a}, {name: b}, {name: c}]",
        ),
        ("# c\na: 1\n", "# d\na: 1\n", "# c\na: 2\n", "# d\na: 2\n"),
        ("# c\na: 1\nb: 1\n", "a: 1\nb: 1\n", "# c\na: 1\nb: 1 # e\n", "a: 1\nb: 1 # e\n"),
        (objects(a=1, b=1), objects(c=1, a=2, b=1), objects(a=1, d=1), objects(c=1, a=2, d=1)),
        ("a: 1\n---\nb: 1\n", "a: 2\n---\nb: 1\n", "a: 1\n---\nb: 2\n", "a: 2\n---\nb: 2\n"),
    ],
)
def test_changes_to_different_places_are_joined(base, ours, theirs, expected):
    merged, conflicts = merge_documents(Format.YAML, *map(trees, (base, ours, theirs)))
    assert conflicts == []
    assert format_plaintext(Format.YAML, merged) == format_plaintext(Format.YAML, trees(expected))
    assert merge_documents(Format.YAML, *map(trees, (base, theirs, ours)))[1] == []


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("m: {a: 1}", "m: {a: 2}", "m: {a: 3}", "m.a\tchanged on both sides"),
        ("a: 1", "{a: 1, b: 1}", "{a: 1, b: 2}", "b\tadded on both sides"),
        ("m: {a: 1}", "{}", "m: {a: 2}", "m\tdeleted in ours, changed in theirs"),
        ("l: [a]", "l: [a, b]", "l: [a, c]", "l[1]\tadded on both sides"),
        ("l: [a]", "l: [a, {x: 1}]", "l: [a, {y: 1}]", "l[1]\tadded on both sides"),
        ("l: [{a: 1}]", "l: [{x: 1}, {a: 2}]", "l: [{a: 1, b: 1}]", "l[0]\tchanged on both sides"),
        ("l: [a, b, c]", "l: [b, a, c]", "l: [a, c, b]", "l\treordered on both sides"),
        ("# c\na: 1", "# d\na: 1", "# e\na: 1", "a\tits comment changed on both sides"),
        (objects(a=1, b=1), objects(a=1, b=2), objects(a=1, b=3), "document 2: v\tchanged on both sides"),
    ],
)
def test_a_conflict_is_named_and_keeps_ours(base, ours, theirs, expected):
    merged, conflicts = merge_documents(Format.YAML, *map(trees, (base, ours, theirs)))
    assert list(map(str, conflicts)) == [expected]
    assert format_plaintext(Format.YAML, merged) == format_plaintext(Format.YAML, trees(ours))


@pytest.fixture(scope="module")
def keys(age_key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {"a": age_key} | {name: AgeKey.generate(folder / name) for name in "bc"}


@pytest.fixture
def version(keys):
    def make(text, to="a", data_key=OLD, name="a.yaml", **settings):
        groups = [[Recipient.parse("age", keys[each].recipient) for each in group] for group in to.split()]
        block = Wrapper(Keyring()).key_block(groups, len(groups), data_key) | settings
        return seal(format_of(name), trees(text, name), block, data_key)

    return make


@pytest.fixture
def merge(age_key, tmp_path):
    def run(*contents, name="a.yaml", keyring=None):
        paths = [tmp_path / side for side in ("base", "ours", "theirs")]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        merged = merge_files(*paths, name, 7, keyring or Keyring([age_key.file]))
        return merged, paths[1].read_bytes()

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{\n\t"a": "%s",\n\t"b": "%s"\n}\n'),
        ("a.yaml", "# top\nl:\n    # note\n    - %s\n---\nb: %s\n"),
        ("a.env", "#note\nA=%s\nB=%s\nB=again\n"),
        ("a.ini", "; head\n[s]\n; one\na = %s\n; two\nb = %s\n"),
    ],
)
def test_other_formats(name, text, version, merge, age_key, tmp_path):
    merged, data = merge(*(version(text % pair, name=name) for pair in ((1, 1), (2, 1), (1, 2))), name=name)
    assert merged.is_clean
    assert Sops(tmp_path).decrypt(data, name, age_key.file).decode() == text % (2, 2)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs", "readers", "data_key"),
    [
        (("ab", OLD), ("abc", OLD), "abc", OLD),
        (("ab", OLD), ("ab", NEW), "ab", NEW),
        (("ab", OLD), ("a", NEW), "a", NEW),
        (("ab", OLD), ("a", OLD), "a", None),
        (("abc", OLD), ("ab", NEW), "abc", None),
        (("abc", NEWER), ("a", NEW), "ac", None),
    ],
)
def test_changes_of_keys_survive(ours, theirs, readers, data_key, swap, version, merge, keys, tmp_path):
    sides = [version("{a: 2, b: 1}", *ours), version("{a: 1, b: 2}", *theirs)]
    merged, data = merge(version("{a: 1, b: 1}", "ab"), *sides[:: -1 if swap else 1])
    assert merged.is_clean
    used = data_key_of(parse_sops(data, "a.yaml"), Keyring([keys["a"].file]))
    assert used == data_key if data_key else used not in (OLD, NEW, NEWER)
    for name, key in keys.items():
        if name in readers:
            assert Sops(tmp_path).decrypt(data, "a.yaml", key.file) == b"a: 2\nb: 2\n"
        else:
            with pytest.raises(RefusedError):
                Sops(tmp_path).decrypt(data, "a.yaml", key.file)


def test_a_newcomer_merges_over_a_base_that_does_not_list_them(version, merge):
    assert merge(version("{a: 1}", "b"), version("{a: 2}", "ab"), version("{a: 1, b: 1}", "b"))[0].is_clean


@pytest.mark.parametrize("base", [b"", b"a: 1\n"])
def test_a_file_that_both_sides_added_or_encrypted(base, version, merge, age_key, tmp_path):
    merged, data = merge(base, version("{a: 1, b: 1}"), version("{a: 1, c: 1}", data_key=NEW))
    assert merged.is_clean
    assert Sops(tmp_path).decrypt(data, "a.yaml", age_key.file) == b"a: 1\nb: 1\nc: 1\n"


@pytest.mark.parametrize("side", range(3))
def test_the_mac_of_each_side_is_checked(side, version, merge):
    contents = [version(f"n_unencrypted: 1\n{key}: {CANARY}") for key in "abc"]
    contents[side] = contents[side].replace(b"n_unencrypted: 1", b"n_unencrypted: 2")
    merged, data = merge(*contents)
    assert (merged.is_clean, data) == (False, contents[1])
    assert f"{('ancestor', 'ours', 'theirs')[side]}: MAC mismatch" in told(merged.conflict)


def test_with_no_key_nothing_is_guessed(version, merge):
    contents = [version(f"{key}: 1") for key in "abc"]
    merged, data = merge(*contents, keyring=Keyring.empty())
    assert (merged.is_clean, data) == (False, contents[1])
    assert "no key" in told(merged.conflict)


def test_a_narrowed_rule_does_not_bare_the_other_sides_secret(version, merge):
    merged, data = merge(
        version("a: 1"), version("a: 1", encrypted_regex="^a$"), version(f"a: 1\nb: {CANARY}")
    )
    assert "b: the merge would leave" in told(merged.conflict)
    assert CANARY.encode() not in data


def test_one_sides_note_does_not_bare_the_other_sides_secret(version, merge):
    texts = ("a: 1\nb: 1", f"# {CANARY}\na: 1\nb: 1", f"a: 1\nb: {CANARY}")
    contents = [version(text, encrypted_regex="^b$") for text in texts]
    merged, data = merge(*contents)
    assert "holds a copy of b" in told(merged.conflict)
    assert data == contents[1]


def test_a_copy_that_a_side_already_has_is_no_conflict(version, merge):
    texts = (f"# {CANARY}\na: {a}\nb: {CANARY}\nc: {c}" for a, c in ((1, 1), (2, 1), (1, 2)))
    assert merge(*(version(text, encrypted_regex="^b$") for text in texts))[0].is_clean


def test_a_clear_ancestor_is_read_as_encrypt_reads_it(version, merge, age_key, tmp_path):
    text = "kind: Secret\nstringData:\n    pin: {}\n"
    merged, data = merge(
        text.format("0123").encode(), *(version(text.format(pin)) for pin in ("'0123'", "b"))
    )
    assert merged.is_clean
    assert Sops(tmp_path).decrypt(data, "a.yaml", age_key.file).decode() == text.format("b")


def test_of_a_clear_and_an_encrypted_side_the_encrypted_one_stays(version, merge):
    merged, data = merge(b"a: 1\n", b"a: 2\n", theirs := version("a: 1"))
    assert (merged.is_clean, data) == (False, theirs)


def test_key_groups_may_change_on_one_side_only(version, merge, keys):
    keyring = Keyring([keys[name].file for name in "ab"])
    base, theirs = version("{a: 1}", "a bc"), version("{a: 2}", "a b")
    merged, data = merge(base, version("{a: 1, b: 1}", "a bc"), theirs, keyring=keyring)
    file = parse_sops(data, "a.yaml")
    assert merged.is_clean
    assert [len(group) for group in file.metadata.groups] == [1, 1]
    assert data_key_of(file, keyring) != OLD
    merged, _ = merge(base, version("{a: 1}", "ac bc"), theirs, keyring=keyring)
    assert "both sides changed the recipients" in told(merged.conflict)


def test_a_binary_file_is_one_value(version, merge):
    merged, _ = merge(*(version(f"{CANARY} {each}", name="a.bin") for each in range(3)), name="a.bin")
    assert "data\tchanged on both sides" in told(merged.conflict)
