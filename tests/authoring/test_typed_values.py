"""`encrypt` stores the value that was typed, or writes nothing."""

import base64
import json
import random
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support.check import findings
from tests.support.encrypting import encrypt, run, secret
from tests.support.random_files import PLAIN_SCALARS, RandomFiles
from tests.support.sops import CANARY
from tests.support.tools import call

RELEASE = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: a}\nspec:\n  values:\n"
ALL = ("--encrypted-regex", ".")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("init")


def stored(content, name="a.yaml", *options):
    """What the real sops decrypts, which keyhaul must decrypt too."""
    encrypt(content, name, "-i", *options)
    text = call("sops", "decrypt", name)
    assert run("decrypt", name).stdout_bytes == text
    return text.decode()


def for_kubectl(text):
    command = ("kubectl", "annotate", "--local", "--filename=-", "a=b", "--output=json")
    return json.loads(call(*command, stdin=text.encode()))


def for_helm(text):
    Path("chart/templates").mkdir(parents=True, exist_ok=True)
    Path("chart/Chart.yaml").write_text("apiVersion: v2\nname: a\nversion: 1.0.0\n")
    Path("chart/templates/a.yaml").write_text('hex: x{{ toJson .Values | printf "%x" }}')
    printed = call("helm", "template", "chart", "--values", "-", stdin=text.encode())
    return json.loads(bytes.fromhex(printed.decode().rpartition("hex: x")[2]))


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_secret_keeps_the_text_of_each_value(saved):
    texts = [
        *(text for text in PLAIN_SCALARS if text not in ("~", "null")),
        *(
            "!Tr0ub4dor",
            "!",
            "!!x",
            "!a%41",
            "&abc",
            "0123",
            "1234e56",
            "off",
            ".inf",
            "18446744073709551615",
        ),
        *("&Xy7?kq9", "&Xy7:kq9", "&Xy7?k q9", ">1", "|2-", "|#Xy7kq9", ">-#Xy7"),
        *("[abc]", '{"auths": {"é": 1.0}}'),
    ]
    expected = {f"k{index}": text for index, text in enumerate(texts)} | {"9000": "a", "n": "b", "010": "c"}
    content = secret(value="é # note") + "".join(f"  {key}: {text}\n" for key, text in expected.items())
    assert for_kubectl(stored(saved(content)))["stringData"] == {"password": "é", **expected}


def test_other_fields_that_must_be_strings_keep_their_text():
    pod = """\
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: 007, labels: {version: &v 1.10}}
  spec:
    containers:
    - args: [010, no]
      env: [{name: A, value: *v}]
      resources: {limits: {cpu: 1.0}}
    volumes: [{secret: {defaultMode: 0644, optional: yes}}]
"""
    read = for_kubectl(stored(pod, "a.yaml", *ALL))
    assert (read["metadata"]["name"], read["metadata"]["labels"]) == ("007", {"version": "1.10"})
    assert read["spec"] == {
        "containers": [
            {
                "args": ["010", "no"],
                "env": [{"name": "A", "value": "1.10"}],
                "resources": {"limits": {"cpu": 1}},
            }
        ],
        "volumes": [{"secret": {"defaultMode": 420, "optional": True}}],
    }


def test_a_secret_in_json_keeps_the_text_of_each_value():
    content = '{"apiVersion": "v1", "kind": "Secret", "stringData": {"a": 1.10, "b": 1e3, "c": 7, "d": true}}'
    assert json.loads(stored(content, "a.json"))["stringData"] == {
        "a": "1.10",
        "b": "1e3",
        "c": "7",
        "d": "true",
    }


def test_a_large_integer_in_json_keeps_every_digit():
    assert json.loads(stored('{"a": 9007199254740992}', "a.json", *ALL)) == {"a": 2**53}
    encrypt('{"a": 9007199254740993}', "a.json", "-i", *ALL)
    assert json.loads(run("decrypt", "a.json").stdout) == {"a": 2**53 + 1}


def test_values_stay_what_they_are_for_helm():
    lines = "debug: off\nsince: 2024-01-02\ntcp: {9000: a}\nratio: 1000000.5\n"
    expected = {"debug": False, "since": "2024-01-02", "tcp": {"9000": "a"}, "ratio": 1000000.5}
    assert for_helm(stored(lines, "values.yaml", *ALL)) == expected
    release = RELEASE + "".join(f"    {line}\n" for line in lines.splitlines())
    assert for_kubectl(stored(release))["spec"]["values"] == expected


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ('[s]\na = "b c"\nd = \'e\'\nf = C:\\dir\\\ng = " h"\ni = `j#k`\nl = ""\n', "a.ini", None),
        ('[s]\na = "b" ; note\n', "a.ini", '[s]\n; note\na = "b"\n'),
        ("[s]\n; one\na = b\n\n; last\n", "a.ini", "[s]\n; one\n; last\na = b\n"),
        ('A="b"\nB=c #d\nC=C:\\new\nD="e\nE=0123\n', "a.env", None),
        ("A=b\r\n\r\n  \r\nB=c\r", "a.env", "A=b\nB=c\n"),
        ("\ufeff0123\r\n", "a.txt", None),
    ],
)
def test_other_formats_keep_the_text(content, name, expected):
    assert stored(content, name) == (expected or content)


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        *(
            (f"{RELEASE}    a: {text}\n", "a.yaml", ":6: spec.values.a: ")
            for text in ("1.10", "0123", "1e3", "1_0")
        ),
        *(
            (f"a:\n- b: {text}\n", "a.yaml", ":2: a[0].b: ")
            for text in (f"!{CANARY}", f"&{CANARY}", "NO", "+4")
        ),
        *(
            (secret(value=text), "a.yaml", "password: ")
            for text in (f"!a {CANARY}", *(sign + CANARY for sign in "#*@%`"), f"!a!{CANARY}", f"a: {CANARY}")
        ),
        *(
            (secret(value=text), "a.yaml", ":6: stringData.password: ")
            for text in (
                *(
                    start + CANARY
                    for start in ("&Xy7 ", "&a ", "&a #", "!a #", "| #", '"a"#', "[a]#", "&a?b #")
                ),
                *(">-", f'"\\t{CANARY}\\nx"'),
            )
        ),
        *(
            (f"{RELEASE}    a: {text}\n", "a.yaml", ":6: spec.values.a: ")
            for text in (f"&a?{CANARY}", f"&Xy7 {CANARY}", ">1", f"|#{CANARY}")
        ),
        *(
            (f"[s]\n{key}={CANARY}\n", "a.ini", ":2: sops cannot read back")
            for key in ("-", "`-`", '"#a"', '""')
        ),
        (f"{RELEASE}    password: no\n", "a.yaml", "values.password: kubectl and Helm"),
        (f"{RELEASE}    y: 1\n", "a.yaml", "values.y: kubectl and Helm read the key"),
        ("a: {'<<': b}\n", "a.yaml", "a.<<: "),
        ("a: 01\nb: 02\n", "a.yaml", "line 2: b: "),
        ('{"a": [1.10]}', "a.json", "a[0]: "),
        ('{"a": 12345678901234567890123}', "a.json", "a: "),
        *(
            (f"[s]\npassword = {text}\n", "a.ini", ":2: s.password: ")
            for text in (f"a#{CANARY}", f"a ; {CANARY}", f'"a;{CANARY}"', f"`a` {CANARY}", f"a`{CANARY}", ";")
        ),
        (f"[s]\ndsn = a=b ; c={CANARY}\n", "a.ini", "s.dsn: "),
        (f"[s]\nkey = a\n  {CANARY}==\n", "a.ini", ":3: the line is indented"),
        (f'KEY="a\n{CANARY}=="\n', "a.env", ":1: KEY: the value spans"),
        *(
            (content, f"a.{suffix}", "the input is empty")
            for content in ("", "\ufeff\r\n")
            for suffix in ("yaml", "json", "env", "ini", "bin")
        ),
        ("KEY=-----BEGIN X-----\nabcdefg=\n", "a.env", ":2: KEY: the value goes on"),
        ("[s]\nk=abc\nHunter2abc==\n", "a.ini", ":3: s.k: the value goes on"),
        ("; a note\n", "a.ini", "only comments"),
        (f"{RELEASE}    a: .inf\n", "a.yaml", "values.a: "),
        ("a: {<<: b}\n", "a.yaml", "needs a map"),
        (f"{RELEASE}    123456789.125: a\n", "a.yaml", "only text as a key"),
        ("null\n", "a.yaml", "no document"),
        ("db:\n  password: abc #Hunter2\n", "a.yaml", "db.password: the end of the value reads as a comment"),
        (secret(value="abc #def"), "a.yaml", "stringData.password: the end of the value reads as a comment"),
    ],
)
def test_what_would_change_is_refused(content, name, expected):
    result = encrypt(content, name, "-i", *ALL, "--allow-clear", status=1)
    assert expected in result.stderr
    assert "hint: " in result.stderr or expected == "no document"
    assert Path(name).read_bytes() == content.encode()


def test_ordinary_anchors_and_blocks_are_read_as_yaml():
    content = secret("&app db", "&pw abc") + "  again: *pw\n  quoted: &q 'a b'\n  empty: |\n  last: 'a' # b\n"
    read = for_kubectl(stored(content))
    assert read["metadata"]["name"] == "db"
    assert read["stringData"] == {
        "password": "abc",
        "again": "abc",
        "quoted": "a b",
        "empty": "",
        "last": "a",
    }


@pytest.mark.parametrize("text", ["\ta\nb", "\ta \nb", "\ta", " a\nb", "\na", "\n", " a\nb\r"])
@pytest.mark.parametrize("place", ["a: %s", "a: [%s]", "a: [{b: %s}]", "a: [{b: {c: %s}}]", "a: [[{b: %s}]]"])
def test_a_leading_blank_is_refused_just_where_sops_garbles_it(place, text):
    content = place % json.dumps(text)
    status = encrypt(content, "a.yaml", *ALL, status=None).exit_code
    call("sops", "encrypt", "-i", *ALL, "a.yaml")
    try:
        is_kept = yaml.safe_load(call("sops", "decrypt", "a.yaml")) == yaml.safe_load(content)
    except yaml.YAMLError:
        is_kept = False
    assert (status == 0) == is_kept


@pytest.mark.parametrize(("name", "head"), [("a.env", ""), ("a.ini", "[s]\n")])
@pytest.mark.parametrize("width", [64, 76])
def test_wrapped_base64_is_refused(name, head, width):
    chance = random.Random(width)
    for size in [size for size in range(width * 3 // 4 + 1, width * 3 // 2) if size % 3] * 3:
        text = base64.b64encode(chance.randbytes(size)).decode()
        told = encrypt(f"{head}KEY={text[:width]}\n{text[width:]}\n", name, "--allow-clear", status=1).stderr
        assert "KEY: the value goes on" in told
        assert size < width or text[width:].rstrip("=") not in told


@pytest.mark.parametrize(("name", "head"), [("a.env", ""), ("a.ini", "[s]\n")])
@pytest.mark.parametrize("size", [64, 65])
def test_check_finds_base64_that_sops_encrypted_wrapped(repo, home, name, head, size):
    text = base64.b64encode(random.Random(size).randbytes(size)).decode()
    (repo.path / name).write_text(f"{head}KEY={text[:64]}\n{text[64:]}\n")
    call("sops", "encrypt", "-i", repo.path / name)
    for keys in ((), (home / ".config/sops/age/keys.txt",)):
        found = findings(repo, keys=keys)
        assert [(each.code, each.line) for each in found] == [("clear-secret", 2 + bool(head))]
        assert text[64:74] not in repr(found)


@pytest.mark.parametrize(
    "key", ["DEBUG", "SMTP_PASS", "S3_KEY", "apiKey", "oauth2ClientSecret", "Db__Host", "x"]
)
def test_an_empty_value_below_a_token_is_no_wrapped_line(key):
    content = f"TOKEN={'q7Zp2Lm9' * 8}\n{key}=\nSEPARATOR==\n"
    assert stored(content, "a.env") == content


@pytest.mark.parametrize("first", ["A=keep\r", "# a=keep"])
@pytest.mark.parametrize("rule", [(), ("--encrypted-regex", "^[AB]$"), ("--unencrypted-regex", "^A")])
def test_a_dotenv_that_sops_encrypted_with_its_byte_order_mark(first, rule):
    content = f"\ufeff{first}\nB=old\n".encode()
    if first.startswith("#") and "--encrypted-regex" in rule:
        content = content.replace(b"# a", b"A")  # in clear, such a line is a comment to keyhaul
    Path("a.env").write_bytes(content)
    call("sops", "encrypt", "-i", *rule, "a.env")
    before = Path("a.env").read_bytes()
    assert run("decrypt", "a.env").stdout_bytes == content
    run("edit", "a.env", env={"SOPS_EDITOR": "sed -i s/old/new/"})
    assert Path("a.env").read_bytes().split(b"\n")[0] == before.split(b"\n")[0]
    run("rekey", "--rotate")
    assert call("sops", "decrypt", "a.env") == content.replace(b"old", b"new")


def random_member(chance, files):
    """The text of a map's only member, in any of YAML's styles."""
    word = chance.choice(
        [
            chance.choice(PLAIN_SCALARS),
            "".join(chance.choices("0011789._-+exob:", k=chance.randint(1, 6))),
            chance.choice(
                ["off", "ON", "n", "Null", "TRUE", "<<", "-0", "-0.0", "1e+06", "2001-12-14t21:59:43Z"]
            ),
            files.text(without="\n\r\x85"),
        ]
    )
    in_flow = word.replace("?", "")  # Go's parser cannot read that there, so there is nothing to compare
    text = chance.choice(
        [
            *[word] * 6,
            json.dumps(files.text().lstrip(), ensure_ascii=False),
            f"'{word}'",
            f"[{in_flow}, a]",
            f"{{{in_flow}: a}}",
            f"{word} # note",
            f"{chance.choice(['!', '!x', '!!str', '!!int', '!!float', '!!timestamp', '&a'])} {word}",
            f"{chance.choice(['|', '>', '|-', '|+', '>-'])}\n  {word}\n\n   {word}",
            f"{word}\n  {word}",
            f"\n  a: &m {{b: {in_flow}}}\n  c: {{b: 1, <<: *m}}\n  d: *m",
        ]
    )
    return f": {text}\n"


def is_accepted(text):
    Path("values.yaml").write_bytes(text.encode())
    result = CliRunner().invoke(root, ["encrypt", "values.yaml", *ALL], catch_exceptions=False)
    assert "a bug" not in result.stderr, text
    return result.exit_code == 0


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_accepted_decrypts_to_the_same_value_for_kubectl_and_helm(either_helm, seed):
    chance, files = random.Random(seed), RandomFiles(seed)
    members = [f"k{index}{random_member(chance, files)}" for index in range(300)]
    accepted = list(filter(is_accepted, members))
    assert 100 < len(accepted) < len(members)
    values = "".join(accepted)
    sample = "apiVersion: example.invalid/v1\nkind: Sample\nmetadata: {name: a}\n" + values
    for reader, text, name, rule in (
        (for_helm, values, "values.yaml", "."),
        (for_kubectl, sample, "a.yaml", "^k[0-9]*[02468]$"),
    ):
        encrypt(text, name, "-i", "--encrypted-regex", rule, "--allow-clear")
        expected = reader(text)
        for decrypted in (run("decrypt", name).stdout_bytes, call("sops", "decrypt", name)):
            assert spelled(reader(decrypted.decode())) == spelled(expected)


def spelled(mapping):
    """Python holds True equal to 1."""
    return {key: repr(value) for key, value in mapping.items()}
