import json
from pathlib import Path

import pytest

from keyhaul.authoring.encrypt.settings import Flags, settings_for
from keyhaul.secrets.sops.container import Format, parse_sops
from tests.support.command import keyhaul
from tests.support.encrypting import encrypt, run, secret
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.sops import CANARY, PLAIN, RefusedError, Sops, decrypt
from tests.support.tools import call


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return AgeKey.generate(tmp_path_factory.mktemp("age") / "other.agekey")


def configure(*rules, file=".sops.yaml"):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(json.dumps({"creation_rules": rules}))


def block(result):
    return parse_sops(result.stdout_bytes, "file.yaml").block


def recipients(result):
    return [key["recipient"] for key in block(result)["age"]]


def test_prints_and_leaves_the_file_alone(age_key):
    result = encrypt(secret(), "file.yaml", "--age", age_key.recipient, *SECRET_DATA)
    assert (Path("file.yaml").read_text(), result.stderr) == (secret(), "")
    assert CANARY not in result.stdout
    assert CANARY.encode() in decrypt(result.stdout_bytes, age_key.file).data


def test_in_place_keeps_the_mode_and_a_link(age_key):
    Path("real.yaml").write_bytes(PLAIN)
    Path("real.yaml").chmod(0o640)
    Path("link.yaml").symlink_to("real.yaml")
    assert run("encrypt", "-i", "-a", age_key.recipient, "link.yaml").stdout == ""
    assert sorted(each.name for each in Path().iterdir()) == ["link.yaml", "real.yaml"]
    assert Path("real.yaml").stat().st_mode & 0o777 == 0o640
    assert CANARY not in Path("real.yaml").read_text()
    assert decrypt(Path("real.yaml").read_bytes(), age_key.file).data == PLAIN


def test_standard_input_takes_format_and_rule_from_the_override(age_key, other):
    configure({"path_regex": "^apps/", "age": age_key.recipient}, {"age": other.recipient})
    result = keyhaul("encrypt", "-", "--filename-override", "apps/a.env", stdin=b"A=b\n")
    assert result.out.startswith("A=ENC[")
    assert decrypt(result.raw, age_key.file).data == b"A=b\n"


@pytest.mark.parametrize(
    "arguments",
    [["-"], ["-", "-i", "--filename-override", "a.yaml"]],
)
def test_wrong_calls(arguments):
    assert "Usage" in run("encrypt", *arguments, status=2).stderr


def test_input_type_overrides_the_name(age_key):
    assert encrypt("A=b\n", "a.txt", "-a", age_key.recipient, "--input-type", "dotenv").stdout.startswith(
        "A=ENC["
    )


def test_the_configuration_is_sought_from_the_working_folder_and_then_from_the_file(age_key, other):
    configure({"age": other.recipient}, file="sub/.sops.yaml")
    assert recipients(encrypt(PLAIN, "sub/a.yaml")) == [other.recipient]
    configure({"age": age_key.recipient})
    assert recipients(encrypt(PLAIN, "sub/a.yaml")) == [age_key.recipient]
    assert recipients(encrypt(PLAIN, "a.yaml", "--config", "sub/.sops.yaml")) == [other.recipient]
    assert recipients(encrypt(PLAIN, env={"SOPS_CONFIG": "sub/.sops.yaml"})) == [other.recipient]


def test_flags_and_variables_replace_the_keys_but_keep_the_selection(age_key, other):
    configure({"age": age_key.recipient, "encrypted_regex": "^pass", "mac_only_encrypted": True})
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "me", "-f", "id")
    keys = [other.recipient, Path("id.pub").read_text().strip()]
    variable = {"SOPS_AGE_RECIPIENTS": ",".join(keys)}
    result = encrypt(PLAIN, env=variable)
    assert recipients(result) == keys
    assert (block(result)["encrypted_regex"], block(result)["mac_only_encrypted"]) == ("^pass", True)
    result = encrypt(PLAIN, "a.yaml", "-a", other.recipient, "--encrypted-regex", "word", env=variable)
    assert (recipients(result), block(result)["encrypted_regex"]) == ([other.recipient], "word")
    assert "cannot be used together" in encrypt(PLAIN, "a.yaml", "--encrypted-suffix", "d", status=1).stderr


def test_a_file_that_no_rule_matches_needs_the_configuration_switched_off(age_key):
    configure({"path_regex": "^apps/", "age": age_key.recipient})
    assert "no creation rule" in encrypt(PLAIN, "a.yaml", "-a", age_key.recipient, status=1).stderr
    assert recipients(encrypt(PLAIN, "a.yaml", "-a", age_key.recipient, "--config", "/dev/null"))


def test_sops_needs_as_many_key_groups_as_the_threshold(age_key, other, tmp_path):
    third = AgeKey.generate(tmp_path / "third")
    configure({"key_groups": [{"age": [key.recipient]} for key in (age_key, other, third)]})
    (two := tmp_path / "two").write_text(age_key.file.read_text() + third.file.read_text())
    lowered = encrypt(PLAIN, "a.yaml", "--shamir-secret-sharing-threshold", 2).stdout_bytes
    assert Sops(tmp_path).decrypt(lowered, "a.yaml", two) == PLAIN
    for data, keys in ((lowered, other.file), (encrypt(PLAIN).stdout_bytes, two)):
        with pytest.raises(RefusedError):
            Sops(tmp_path).decrypt(data, "a.yaml", keys)


def test_context_and_profile_complete_an_aws_key():
    arn, role = "arn:aws:kms:eu-west-1:1:key/a", "arn:aws:iam::1:role/r"
    flags = Flags({"kms": f"{arn}+{role}"}, encryption_context="a:b,c:d", aws_profile="p")
    ((key,),) = settings_for(Path("a.yaml"), Format.YAML, flags).groups
    assert key.fields == {"arn": arn, "role": role, "context": {"a": "b", "c": "d"}, "aws_profile": "p"}


@pytest.mark.parametrize(
    ("content", "name", "options", "expected"),
    [
        (PLAIN, "a.yaml", ["--encrypted-regex", "^data$"], "selects no value"),
        (PLAIN, "a.yaml", ["--unencrypted-regex", "*.x"], "does not compile"),
        (PLAIN, "a.yaml", ["--shamir-secret-sharing-threshold", "2"], "does not fit 1 key group"),
        (PLAIN, "a.yaml", ["--encryption-context", "a"], "KEY:VALUE"),
        (PLAIN, "a.yaml", ["--age", CANARY], "not an age recipient"),
        (PLAIN, "a.yaml", ["--config", "missing"], "no such file"),
        (b"\0GITCRYPT\0abcdefghijklmnop", "a.bin", [], "encrypted with git-crypt"),
        (b"-----BEGIN PGP MESSAGE-----\n", "a.secret", [], "encrypted with OpenPGP"),
        (b"age-encryption.org/v1\n", "a.age", [], "encrypted with age"),
        ("A=b\n".encode("utf-16"), "a.env", [], "UTF-16"),
        (f"a: {{{{ {CANARY} }}}}\n", "a.yaml", [], "a: sops allows only text as a key"),
        (f"a: !!binary '{CANARY}AA'\n", "a.yaml", [], "not base64"),
        ('{"a": "b", "n_unencrypted": 9007199254740993}', "a.json", [], "n_unencrypted: some releases"),
        ('{"a": 1e999}', "a.json", [], "a: the number is too large"),
        ('[s]\na = b\nk_unencrypted = `"x"`\n', "a.ini", [], "s.k_unencrypted: the value would be printed"),
        ("[sops]\na = b\n", "a.ini", [], "for its metadata"),
    ],
)
def test_refusals(age_key, content, name, options, expected):
    result = encrypt(content, name, "-a", age_key.recipient, *options, status=1)
    assert expected in result.stderr
    assert result.stdout == ""


def test_a_missing_key_or_file_is_named():
    assert "keyhaul init" in encrypt(PLAIN, status=1).stderr
    assert "gone.yaml: cannot read the file" in run("encrypt", "gone.yaml", status=1).stderr


def test_refuses_a_file_that_is_encrypted_wholly_or_in_part(age_key):
    sealed = age_key.encrypt(PLAIN)
    for content in (sealed, b"a: b\n" + sealed.partition(b"sops:")[0], age_key.encrypt(PLAIN, "a.bin")):
        assert (
            "already encrypted with SOPS"
            in encrypt(content, "a.yaml", "-a", age_key.recipient, status=1).stderr
        )


@pytest.mark.parametrize(
    ("content", "name", "options", "expected"),
    [
        (secret(value="\n    a: b"), "a.yaml", SECRET_DATA, "stringData.password: the value is not a string"),
        (
            secret() + "data: {a: Yg==}\n",
            "a.yaml",
            ["--encrypted-regex", "^data$"],
            "password: the encrypted_regex",
        ),
        (secret().replace("Data:", "Data: # a note"), "a.yaml", SECRET_DATA, "stringData: the comment"),
        (secret(), "a.yaml", [], "but Flux does not"),
        (secret() + "  <<: {a: b}\n", "a.yaml", SECRET_DATA, "below a merge key"),
        (secret() + "---\n", "a.yaml", SECRET_DATA, "document 2 is empty"),
        (PLAIN, "a.YAML", [], "only in lower case"),
    ],
)
def test_warnings_name_the_place_and_not_the_value(age_key, content, name, options, expected):
    told = encrypt(content, name, "-a", age_key.recipient, *options).stderr
    assert expected in told
    assert told.count("warning:") == 1


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        ("# about\n" + secret(value="yes # note") + '  pin: "0123"\n', "a.yaml", SECRET_DATA),
        ("a: [1, 1.5, True, ~, 1.2.3, !!str 01]\n", "a.yaml", []),
        ('{"a": [1, 1.5, "01"]}', "a.json", []),
        ('[s]\n; note\na = `b#c`\nd = """e\nf"""\ng = " h"\n', "a.ini", []),
    ],
)
def test_an_ordinary_file_gets_no_warning(age_key, content, name, options):
    assert encrypt(content, name, "-a", age_key.recipient, *options).stderr == ""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# c\na: |\n    b\n    c\n"),
        ("a.ini", '[s]\n; c\na = b\nc = """d\ne"""\n'),
        ("a.env", "# c\nA=b\nB=\n"),
        ("a.json", '{\n\t"a": "b"\n}\n'),
    ],
)
def test_crlf_and_a_byte_order_mark_change_nothing(age_key, name, text):
    result = encrypt("\ufeff" + text.replace("\n", "\r\n"), name, "-a", age_key.recipient)
    assert (decrypt(result.stdout_bytes, age_key.file, name=name).data.decode(), result.stderr) == (text, "")
