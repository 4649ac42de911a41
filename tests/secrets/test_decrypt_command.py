import os
import select
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.command import KEYHAUL, keyhaul
from tests.support.keys import AgeKey
from tests.support.sops import CANARY, PLAIN
from tests.support.tools import call

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def file(tmp_path, age_key):
    (tmp_path / "file.yaml").write_bytes(age_key.encrypt(PLAIN))
    return tmp_path / "file.yaml"


def test_prints_the_plaintext_with_no_other_program_and_writes_nothing(file, age_key, home):
    result = keyhaul("decrypt", file, env={"PATH": "", "KEYHAUL_KEYS": age_key.file, "TMPDIR": home})
    assert result.raw == PLAIN
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("stored", ["git-secret/app/bytes.bin.secret", "git-crypt/app/bytes.bin"])
def test_prints_the_exact_bytes_of_a_hidden_file(stored):
    result = keyhaul("decrypt", FIXTURES / stored, "--keys", FIXTURES / "keys/throwaway.asc")
    assert result.raw == bytes(range(256))


def test_reads_standard_input_even_when_it_is_a_socket(file, age_key):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(file.read_bytes())
        ours.shutdown(socket.SHUT_WR)
        command = [*KEYHAUL, "decrypt", "-", "--keys", age_key.file]
        assert subprocess.run(command, stdin=theirs, capture_output=True).stdout == PLAIN


def test_standard_input_has_a_name_and_cannot_be_replaced(file):
    assert "error: standard input: no key" in keyhaul("decrypt", "-", stdin=file.read_bytes(), status=1).err
    assert "in place" in keyhaul("decrypt", "-i", "-", status=2).err


def test_in_place_replaces_the_target_of_a_link_with_a_private_file(file, age_key, tmp_path):
    (tmp_path / "link").symlink_to(file)
    assert keyhaul("decrypt", "-i", tmp_path / "link", "--keys", age_key.file).raw == b""
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (PLAIN, 0o600)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file.yaml", "link"]


def test_a_wrong_key_says_what_where_why_and_what_to_do(file, age_key, other_key):
    before, recipient = file.read_bytes(), age_key.recipient
    result = keyhaul("decrypt", "-i", file.name, "--keys", other_key.file, cwd=file.parent, status=1)
    assert (result.raw, file.read_bytes()) == (b"", before)
    assert result.err.splitlines() == [
        "error: file.yaml: no key opens this file",
        f"  age {recipient}   not among the 1 identity in {other_key.file}",
        "hint: pass the private key with --keys, or name it in SOPS_AGE_KEY_FILE",
        f"hint: or encrypt the file to a key that keyhaul has: {other_key.recipient}",
    ]


def test_a_broken_mac_prints_nothing_unless_it_is_ignored(file, age_key):
    file.write_bytes(b"a_unencrypted: x\n" + file.read_bytes())
    result = keyhaul("decrypt", file, "--keys", age_key.file, status=1)
    assert (result.raw, "MAC mismatch" in result.err, CANARY in result.err) == (b"", True, False)
    assert keyhaul("decrypt", file, "--keys", age_key.file, "--sops-ignore-mac").raw.endswith(PLAIN)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda _: PLAIN, "is not encrypted"),
        (lambda data: data[:60], "cut short"),
        (lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        (lambda _: bytes(64 * 2**20 + 1), "larger than 64 MiB"),
    ],
    ids=["clear", "cut", "utf-16", "huge"],
)
def test_says_why_a_file_is_not_one_to_decrypt(file, change, expected):
    result = keyhaul("decrypt", "-", stdin=change(file.read_bytes()), status=1)
    assert (result.raw, expected in result.err, CANARY in result.err) == (b"", True, False)


def test_a_missing_file_is_named(tmp_path):
    assert "error: absent: cannot read" in keyhaul("decrypt", "absent", cwd=tmp_path, status=1).err


def test_a_passphrase_is_asked_for_on_a_terminal_and_nowhere_else(tmp_path):
    call("ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "sesame", "-f", tmp_path / "key")
    key = AgeKey(tmp_path / "key", " ".join((tmp_path / "key.pub").read_text().split()[:2]))
    (tmp_path / "file.yaml").write_bytes(key.encrypt(PLAIN))
    arguments = ("decrypt", tmp_path / "file.yaml", "--keys", key.file)
    assert "is locked" in keyhaul(*arguments, stdin=b"sesame\n", status=1).err

    screen, terminal = os.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen([*KEYHAUL, *arguments], **streams, start_new_session=True) as process:
        shown = b""
        while b"Passphrase for" not in shown and select.select([screen], [], [], 60)[0]:
            shown += os.read(screen, 4096)
        os.write(screen, b"sesame\n")
        assert process.communicate(timeout=60)[0] == PLAIN
    os.write(terminal, b"end")
    assert b"sesame" not in shown + os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)


def test_a_full_disk_under_the_output_is_named(age_key):
    command = ("sh", "-c", '"$@" 2>&1 > /dev/full; echo "status $?"', "sh", *KEYHAUL, "decrypt", "-")
    said = call(*command, "--keys", age_key.file, stdin=age_key.encrypt("a: b\n")).decode()
    assert said == "error: cannot write: the disk or the quota is full\nstatus 1\n"
