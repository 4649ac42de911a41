"""The real sops reads what `encrypt` writes as it reads its own work."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from keyhaul.secrets.sops.yaml_scalars import spell
from keyhaul.yamlio.objects import load_yaml
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping
from tests.support.encrypting import encrypt, run, secret
from tests.support.keys import AgeKey
from tests.support.random_files import RULES, RandomFiles
from tests.support.sops import RefusedError, Sops, decrypt
from tests.support.tools import OLDER_SOPS, SOPS, call

CORPUS = Path(__file__).parent.parent / "corpus"
CASES = json.loads((CORPUS / "cases.json").read_bytes())
FAILURES = json.loads((CORPUS / "sops-failures.json").read_bytes())


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sops(tmp_path_factory):
    return Sops(tmp_path_factory.mktemp("sops"))


def rule_of(arguments):
    words, rule = list(arguments), {}
    while words:
        flag = words.pop(0)
        rule[flag[2:].replace("-", "_")] = flag == "--mac-only-encrypted" or words.pop(0)
    return rule


@pytest.fixture(scope="module")
def releases(programs, tmp_path_factory):
    return [Sops(tmp_path_factory.mktemp("sops"), programs[each] / "sops") for each in (SOPS, *OLDER_SOPS)]


# sops alters values of these, so it is its own spelling of them that both must treat alike.
RESPELLED = ("helmrelease-clear-floats.yaml", "ints.yaml", "floats.yaml", "timestamps.yaml", "numbers.json")


class UnalteredFiles(RandomFiles):
    """With only such values as sops gives back as they are written."""

    def _float(self):
        return int(number) if (number := super()._float()).is_integer() and number < 1e16 else number

    def _scalar(self):
        text = super()._scalar()
        return text if text[0] in '"[{' else spell(sops_dialect(text))

    def _ini_value(self):
        plain = self.text(without="\n\"'`\\")
        quoted = [f"`{plain}`", f'"""{self.text(without=chr(13))}"""']
        return self._pick([re.sub("[#;]", "", plain), *quoted])


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["file"] != "empty.bin"], ids=lambda case: case["file"]
)
def test_every_release_decrypts_the_corpus_as_its_own_work(releases, age_key, case):
    name, content = case["file"], (CORPUS / case["file"]).read_bytes()
    if name in RESPELLED:
        content = releases[0].decrypt(age_key.encrypt(content, name), name, age_key.file)
    ours = encrypt(content, name, "--age", age_key.recipient, *case["args"]).stdout_bytes
    with ThreadPoolExecutor() as pool:
        texts = list(pool.map(lambda sops: sops.decrypt(ours, name, age_key.file), releases))
    right = {content}  # a release's own work is needed only for a text that is not yet known to be right
    for sops, text in zip(releases, texts, strict=True):
        if text not in right:
            theirs = sops.encrypt(content, name, age=age_key.recipient, **rule_of(case["args"]))
            assert text == sops.decrypt(theirs, name, age_key.file)
            right.add(text)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("yaml", seed) for seed in range(28)),
        *((kind, seed) for kind in ("json", "env", "ini") for seed in range(7)),
        *(("bin", seed) for seed in range(3)),
    ],
)
def test_sops_decrypts_random_files_as_its_own_work(sops, age_key, kind, seed):
    name, files = f"file.{kind}", UnalteredFiles(seed)
    rule = {"age": age_key.recipient, "mac_only_encrypted": seed % 2 == 1, **RULES[seed % len(RULES)]}
    Path(".sops.yaml").write_text(json.dumps({"creation_rules": [rule]}))
    for _ in range(200):
        content = getattr(files, kind)()
        result = encrypt(content, name, "--allow-clear", status=None)
        if re.search("selects no value|the input is empty|reads as another", result.stderr):
            continue
        try:
            expected = sops.decrypt(sops.encrypt(content, name, **rule), name, age_key.file)
        except RefusedError:  # now and then sops cannot read its own file; ours is refused or readable
            if result.exit_code == 0:
                sops.decrypt(result.stdout_bytes, name, age_key.file)
            continue
        assert result.exit_code == 0, result.stderr
        decrypted = sops.decrypt(result.stdout_bytes, name, age_key.file)
        if kind == "yaml":  # sops drops some comments, and may put others on another line
            assert repr(load_yaml(decrypted)) == repr(load_yaml(expected))
            assert count_comments(result.stdout_bytes) >= count_comments(content)
        else:
            assert decrypted == expected
        return
    pytest.fail("no random file could be compared")


def count_comments(data):
    """Clear or encrypted."""

    def texts(node):
        if isinstance(node, Comment) or (isinstance(node, str) and node.endswith("type:comment]")):
            return [node]
        if isinstance(node, MapEntry):
            return texts(node.value)
        children = node.items if isinstance(node, Mapping) else node if isinstance(node, list) else []
        return [text for child in children for text in texts(child)]

    return len(texts(parse_yaml(data.decode(), sops_dialect, keep_comments=True)))


def test_a_marker_reaches_an_item_that_has_a_comment_of_its_own(sops, age_key):
    content = "l:\n# mark\n# why\n- hidden # note\n- shown\n"
    ours = encrypt(
        content, "a.yaml", "-a", age_key.recipient, "--encrypted-comment-regex", "mark"
    ).stdout_bytes
    assert [word in ours for word in (b"# why", b"hidden", b"# note", b"shown")] == [
        False,
        False,
        False,
        True,
    ]
    assert load_yaml(sops.decrypt(ours, "a.yaml", age_key.file)) == [{"l": ["hidden", "shown"]}]


REFUSED = {
    "dup-key.yaml": "given twice",
    **dict.fromkeys(
        ("int-key.yaml", "bool-key.yaml", "null-key.yaml", "date-key.yaml"), "only text as a key"
    ),
    **dict.fromkeys(("top-list.yaml", "top-scalar.yaml", "top-array.json"), "is not a map"),
    "empty.yaml": "the input is empty",
    "only-comment.yaml": "no document",
    "uint64.yaml": "a: the integer is too large",
    **dict.fromkeys(("sops-key.yaml", "sops-key-doc2.yaml", "sops-prefix.env"), "for its metadata"),
    "latin1.yaml": "not UTF-8",
    **dict.fromkeys(("no-equals.env", "indented-comment.env", "bare-key.ini"), "has no ="),
    "multiline.env": "A: the value spans several lines",
    "neg-zero-clear.yaml": "z: the value reads as a number",
    "quotes-clear.ini": "reads as another",
    "bad-regex.yaml": "does not compile",
    "bad-tag-doc2.yaml": "c: the value is not what its tag",
    **dict.fromkeys(("trailing.json", "truncated.json"), "not valid JSON"),
    "surrogate.json": "a: the text has half",
    "dup-key.ini": "s.k: the key is given twice",
    "leading-zero.yaml": "pin: the value reads as a number",
    "tags.yaml": "a: the value starts with a tag",
    "yes-clear.yaml": "a: kubectl and Helm",
    "big-int.json": "b: the number",
    "inline.ini": "s.pw: sops would end",
    **dict.fromkeys(("lead-tab.yaml", "lead-tab-clear.yaml"), "a: sops would garble"),
    "list-item-leading-space.yaml": "l[0]: sops would garble",
}
WARNED = {
    "clear-comment.yaml": ["secret: the comment"],
}
KEPT = {
    "slash-escape.yaml": {"a": "x/y"},
    "yaml12.yaml": {"a": "b"},
    "bom.json": {"a": "b"},
    "empty-comment-list.yaml": {"l": ["a"]},
    "crlf-blank.env": {"A": "1", "B": "2"},
    "date.yaml": {"d": "2024-01-02"},
    "backslash.ini": {"DEFAULT": {}, "s": {"p": "C:\\dir\\", "q": "2"}},
    "comments.ini": {"DEFAULT": {}, "s": {"k": "v"}},
}


@pytest.mark.parametrize("case", FAILURES, ids=lambda case: case["name"])
def test_each_failure_of_sops_is_refused_warned_about_or_handled(sops, age_key, case):
    name = case["name"]
    content = case["input"].encode() if "input" in case else bytes.fromhex(case["input_hex"])
    result = encrypt(content, name, "-i", "-a", age_key.recipient, *case["args"], status=int(name in REFUSED))
    if name in REFUSED:
        assert REFUSED[name] in result.stderr
        assert Path(name).read_bytes() == content
        return
    assert name in WARNED or name in KEPT
    warnings = [line for line in result.stderr.splitlines() if line.startswith("warning")]
    for line, expected in zip(warnings, WARNED.get(name, ()), strict=True):
        assert expected in line
    by_sops = sops.decrypt(Path(name).read_bytes(), name, age_key.file, "--output-type", "json")
    if name in KEPT:
        assert json.loads(by_sops) == KEPT[name]
    if name in KEPT and name.endswith((".yaml", ".json")):
        assert load_yaml(decrypt(Path(name).read_bytes(), age_key.file, name=name).data) == [KEPT[name]]


@pytest.mark.parametrize(
    ("name", "content", "mark"),
    [
        ("a.yaml", f"# note\n{secret()}---\n{secret('other')}", b"mac: ENC["),
        ("a.json", '{"a": "canary", "n": 1}', b'"mac": "ENC['),
        ("a.env", "# note\nA=canary\n", b"sops_mac=ENC["),
        ("a.ini", "[s]\n; note\na = canary\n", b"[sops]"),
        ("a.bin", "canary\n", b'"mac": "ENC['),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_sops_edits_and_updates_the_keys_of_a_file_that_flux_recognises(sops, age_key, name, content, mark):
    encrypt(content, name, "-i", "-a", age_key.recipient)
    assert Path(name).read_bytes().count(mark) == 1 + content.count("---")
    other = AgeKey.generate(Path("other.key").absolute())
    Path(".sops.yaml").write_text(f"creation_rules:\n- age: {other.recipient}\n")
    env = {"SOPS_AGE_KEY_FILE": str(age_key.file), "EDITOR": "sed -i s/canary/edited/"}
    call("sops", "edit", name, env=env)
    call("sops", "updatekeys", "--yes", name, env=env)
    assert b"edited" in sops.decrypt(Path(name).read_bytes(), name, other.file)


@pytest.mark.parametrize(
    ("name", "store"), [("a.yaml", "yaml"), ("a.json", "json"), ("a.bin", "json_binary")]
)
def test_the_indents_of_stores_are_those_of_sops_and_outlive_an_edit(age_key, name, store):
    def shape(data):
        return [len(line) - len(line.lstrip(b" ")) for line in data.split(b"\n") if b":" in line]

    Path(".sops.yaml").write_text(
        f"creation_rules:\n- age: {age_key.recipient}\nstores: {{{store}: {{indent: 2}}}}\n"
    )
    ours = encrypt('{"a": {"b": [{"c": {"d": "old"}}, ["f"]]}}', name).stdout_bytes
    assert shape(ours) == shape(call("sops", "encrypt", name))
    Path(name).write_bytes(ours)
    run("edit", name, "--keys", age_key.file, env={"EDITOR": "sed -i s/old/new/"})
    assert Path(name).read_bytes() != ours
    assert shape(Path(name).read_bytes()) == shape(ours)
