"""keyhaul edit, with scripts for editors and the real sops as the reader."""

import json
import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from keyhaul.authoring.edit.edit import edit_file
from keyhaul.authoring.edit.session import EditSession
from keyhaul.cli.root import root
from keyhaul.errors import InputError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from tests.support.command import KEYHAUL
from tests.support.keys import SECRET_DATA
from tests.support.sops import CANARY, failure, told
from tests.support.tools import call

CORPUS = Path(__file__).parent.parent / "corpus"
SECRET = f"kind: Secret\nstringData:\n    # a note\n    password: {CANARY}\n    user: old\n"
FORMATS = {
    "a.yaml": "# top\nkeep: 1.0\nlist:\n    # note\n    - x\n---\nuser: old\n",
    "a.json": '{"keep": 1, "more": 2.5, "user": "old"}',
    "a.env": "# top\nKEEP=1\nUSER=old\n",
    "a.ini": "[s]\n; note\nkeep = 1\nuser = old\n",
    "it's a.bin": "old\n",
}


@pytest.fixture(autouse=True)
def surroundings(age_key, tmp_path, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    monkeypatch.setenv("KEYHAUL_STAGING_DIR", str(tmp_path / "stage"))
    (tmp_path / "stage").mkdir()
    monkeypatch.chdir(tmp_path)
    yield
    assert list((tmp_path / "stage").iterdir()) == []


@pytest.fixture(scope="module")
def sealed(age_key):
    return age_key.encrypt(SECRET, "a.yaml", *SECRET_DATA)


@pytest.fixture
def secret(sealed):
    Path("a.yaml").write_bytes(sealed)
    return Path("a.yaml")


def script(text):
    return shlex.join(["sh", "-c", text, "editor"])


def edit(file, editor, *options, status=0):
    result = CliRunner().invoke(root, ["edit", *options, str(file)], env={"SOPS_EDITOR": editor})
    assert result.exit_code == status, result.output
    assert CANARY not in result.output
    assert "unexpected" not in result.output
    return result.output


def opened(file):
    return call("sops", "decrypt", file).decode()


def rescued(output):
    return opened(shlex.split(output.rpartition("keyhaul decrypt ")[2])[0])


def changed_lines(before, after):
    lines = [line for line in after.splitlines() if line not in before.splitlines()]
    return [line for line in lines if b"mac" not in line.partition(b"ENC[")[0] and b"lastmod" not in line]


@pytest.mark.parametrize("name", FORMATS)
def test_only_the_changed_value_changes_and_sops_goes_on_from_there(name, age_key):
    file = Path(name)
    file.write_bytes(before := age_key.encrypt(FORMATS[name], name))
    file.chmod(0o640)
    plain = opened(file)
    edit(file, script('sed -i s/old/new/ "$1"; basename "$1" > seen'))
    assert Path("seen").read_text() == f"{name}\n"
    assert opened(file) == plain.replace("old", "new")
    assert len(changed_lines(before, file.read_bytes())) == 1
    assert file.stat().st_mode & 0o777 == 0o640
    call("sops", "edit", file, env={"SOPS_EDITOR": "sed -i s/new/last/"})
    assert opened(file) == plain.replace("old", "last")


@pytest.mark.parametrize(
    "case",
    [case for case in json.loads((CORPUS / "cases.json").read_text()) if case["file"].endswith(".yaml")],
    ids=lambda case: case["file"],
)
def test_an_added_key_leaves_every_other_ciphertext(case, age_key):
    file = Path(case["file"])
    before = call("sops", "encrypt", "--age", age_key.recipient, *case["args"], file, cwd=CORPUS)
    file.write_bytes(before)
    output = edit(file, script('sed -i "/^{}$/d" "$1"; echo "added: x" >> "$1"'))
    assert "added: x" in opened(file)
    assert "warning" not in output
    envelopes = [line for line in changed_lines(before, file.read_bytes()) if b"ENC[" in line]
    assert [line for line in envelopes if not line.startswith(b"added:")] == []


@pytest.mark.parametrize("editor", ["true", script('echo >> "$1"')])
def test_no_change_leaves_the_file_untouched(editor, secret, sealed):
    assert "No change" in edit(secret, editor)
    assert secret.read_bytes() == sealed


@pytest.mark.parametrize(
    ("editor", "cause"),
    [
        (script('echo "a: [" >> "$1"'), "YAML"),
        (script('echo "sops: x" >> "$1"'), "metadata"),
        (script('sed -i s/old/new/ "$1"; exit 3'), "status 3"),
        ("sed -i s/stringData/stringdata/", "--allow-clear"),
        ("sed -i '$a token: brand-new'", "token: the value is outside"),
        ("sed -i 's/old/\\&Xy7 kq9/'", "user: the value starts with an anchor"),
        ("sed -i -e s/stringData/stringdata/ -e s/old/new/ -e s/7f3a/0/", "--allow-clear"),
    ],
)
def test_a_failed_edit_leaves_the_file_and_keeps_the_text_encrypted(editor, cause, secret, sealed):
    output = edit(secret, editor, status=1)
    assert cause in output
    assert secret.read_bytes() == sealed
    assert "password: canary" in rescued(output)
    assert rescued(output) != SECRET


@pytest.mark.parametrize(
    ("editor", "cause"), [("no-such-editor", "not on PATH"), ("vi 'a", "quotation"), ("rm", "cannot read")]
)
def test_an_editor_that_does_not_work_is_named(editor, cause, secret, sealed):
    assert cause in edit(secret, editor, status=1)
    assert secret.read_bytes() == sealed


def test_a_value_can_be_left_in_clear_on_purpose(secret):
    assert "stringdata.password" in edit(secret, "sed -i s/stringData/stringdata/", "--allow-clear")
    assert CANARY in secret.read_text()


def test_a_file_that_changed_meanwhile_is_not_overwritten(secret, sealed):
    output = edit(secret, script('sed -i s/old/new/ "$1"; echo >> a.yaml'), status=1)
    assert "changed on disk" in output
    assert secret.read_bytes() == sealed + b"\n"
    assert "user: new" in rescued(output)


def test_unsaved_text_is_removed_only_once_it_has_been_saved(secret, sealed):
    def fail(file, word):
        output = edit(file, script(f'sed -i s/old/{word}/ "$1"; exit 3'), status=1)
        return Path(shlex.split(output.rpartition("keyhaul decrypt ")[2])[0])

    Path("other").mkdir()
    Path("other/a.yaml").write_bytes(sealed)
    redone, forgotten, of_other = fail(secret, "new"), fail(secret, "lost"), fail("other/a.yaml", "new")
    told = edit(secret, script('sed -i s/old/new/ "$1"; echo "more: x" >> "$1"'))
    assert [each.exists() for each in (redone, forgotten, of_other)] == [False, True, True]
    assert [str(each) in told for each in (redone, forgotten, of_other)] == [False, True, False]


def test_a_string_keeps_the_text_that_was_typed(secret):
    assert "warning" not in edit(secret, "sed -i -e s/old/0123/ -e s/canary-7f3a9c1e/!Tr0ub4dor/")
    assert opened(secret).endswith("""password: '!Tr0ub4dor'\n    user: "0123"\n""")


@pytest.mark.parametrize(
    ("name", "editor", "cause"),
    [
        ("a.yaml", "sed -i s/old/1.10/", "user: the value reads as a number"),
        ("a.yaml", f"sed -i s/old/!{CANARY}/", "user: the value starts with a tag"),
        ("a.json", "sed -i s/2.5/2.50/", "more: the number"),
        ("a.ini", f"sed -i s/old/a#{CANARY}/", "s.user: sops would end"),
        *((name, script(': > "$1"'), "empty") for name in FORMATS),
    ],
)
def test_what_would_not_be_kept_is_offered_again(age_key, name, editor, cause):
    Path(name).write_bytes(before := age_key.encrypt(FORMATS[name], name))
    asked = []
    session = EditSession(shlex.split(editor), lambda error: asked.append(told(error)))
    failure(InputError, edit_file, Path(name), session, Opener(Keyring()))
    assert cause in asked[0]
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "kind: Secret\nstringData:\n    pin: 5432\n    user: old\n"),
        ("a.yaml", "a: 2024-01-02\nb: 1e-7\nc: -0.0\nd: 'off'\n'on': 1e21\nuser: old\n"),
        ("a.json", '{"kind": "Secret", "stringData": {"pin": 5432, "user": "old"}}'),
        ("a.env", "A=b\r\nUSER=old\n"),
        ("a.ini", '[s]\na = `"b"`\nc = `d\\`\ne = `f#g`\nh = """i`j"""\nuser = old\n'),
    ],
)
def test_what_sops_stored_stays_while_it_is_left_alone(age_key, name, text):
    Path(name).write_bytes(before := age_key.encrypt(text, name))
    edit(name, "sed -i s/old/new/")
    assert len(changed_lines(before, Path(name).read_bytes())) == 1


def test_quoting_a_stored_number_is_a_change(age_key):
    Path("a.yaml").write_bytes(age_key.encrypt(SECRET.replace("old", "5432"), "a.yaml", *SECRET_DATA))
    edit("a.yaml", """sed -i 's/5432/"5432"/'""")
    assert 'user: "5432"' in opened("a.yaml")


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.env", "a.ini"])
def test_an_editor_that_saves_crlf_and_a_byte_order_mark_changes_nothing(age_key, name):
    Path(name).write_bytes(age_key.encrypt(FORMATS[name], name))
    assert "No change" in edit(name, r"sed -i -e 's/$/\r/' -e '1s/^/\xef\xbb\xbf/'")


@pytest.mark.parametrize(
    "editor",
    [
        f"sed -i '1i # {CANARY}'",
        f"sed -i -e '1i # it used to be {CANARY}' -e s/7f3a/0/",
        script('sed -i "s/old/\\&p old/" "$1"; echo "copy: *p" >> "$1"'),
    ],
)
def test_a_copy_in_clear_needs_permission(secret, sealed, editor):
    assert "a copy of stringData." in edit(secret, editor, status=1)
    assert secret.read_bytes() == sealed
    assert "warning" in edit(secret, editor, "--allow-clear")


def test_a_file_that_is_no_manifest_gets_a_new_clear_value_only_with_permission(age_key):
    Path(".sops.yaml").write_text(
        f"creation_rules:\n- {{age: {age_key.recipient}, encrypted_regex: stringData}}"
    )
    write = script('printf "stringData: a\\nsize: old\\n" > "$1"')
    assert "--allow-clear" in edit("a.yaml", write, status=1)
    edit("a.yaml", write, "--allow-clear")
    edit("a.yaml", "sed -i s/old/new/")
    assert "token: the rule is for" in edit("a.yaml", f"sed -i '1i token: {CANARY}'", status=1)


def test_an_editor_that_changes_nothing_ends_the_retries(secret):
    asked = []
    session = EditSession(["sed", "-i", "s/old/[/"], lambda error: not asked.append(error))
    failure(InputError, edit_file, secret, session, Opener(Keyring()))
    assert len(asked) == 1


def test_on_a_terminal_invalid_text_comes_back_to_the_editor(secret):
    editor = "sed -i -e 's/user: \\[typed/user: typed/' -e 's/user: old/user: [typed/'"
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    env = {**os.environ, "EDITOR": editor}
    subprocess.run([*KEYHAUL, "edit", secret], stdin=theirs, stderr=theirs, env=env, check=True, timeout=120)
    assert b"Press Enter" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert "user: typed" in opened(secret)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_copy_and_ends_the_editor(ending, secret, sealed):
    env = {**os.environ, "VISUAL": script('echo "$1"; exec sleep 600'), "EDITOR": "false"}
    with subprocess.Popen([*KEYHAUL, "edit", secret], stdout=subprocess.PIPE, env=env) as process:
        copy = Path(process.stdout.readline().decode().strip())
        assert CANARY in copy.read_text()
        assert copy.parent.stat().st_mode & 0o077 == 0
        process.send_signal(ending)
        process.communicate(timeout=120)
    assert (process.returncode, copy.exists(), secret.read_bytes()) == (1, False, sealed)


@pytest.mark.parametrize(
    ("old", "new"), [(b"kind: Secret", b"kind: Other"), (b"stringData:\n", b"stringData:\n    hand: typed\n")]
)
def test_a_hand_edit_is_mended_only_when_asked(old, new, secret, sealed):
    secret.write_bytes(sealed.replace(old, new))
    assert "keyhaul edit --sops-ignore-mac" in edit(secret, "true", status=1)
    assert "mended" in edit(secret, "true", "--sops-ignore-mac")
    assert new.decode() in opened(secret)
    assert "typed" not in secret.read_text()


def test_a_new_file_follows_the_creation_rules(age_key):
    assert "no key is named" in edit("new.yaml", "touch opened", status=1)
    assert not Path("opened").exists()
    Path(".sops.yaml").write_text(f"creation_rules:\n- age: {age_key.recipient}\n  encrypted_regex: ^pw$\n")
    edit("new.yaml", "true")
    assert not Path("new.yaml").exists()
    edit("new.yaml", script(f'printf "user: me\\npw: {CANARY}\\n" > "$1"'))
    assert Path("new.yaml").read_text().startswith("user: me\npw: ENC[")
    assert opened("new.yaml") == f"user: me\npw: {CANARY}\n"


def test_a_clear_file_is_refused():
    Path("a.yaml").write_text(SECRET)
    assert "keyhaul encrypt -i a.yaml" in edit("a.yaml", "true", status=1)
