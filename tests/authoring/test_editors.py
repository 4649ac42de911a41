"""Real editors, set up to keep all that they can, keep nothing of an edit."""

import os
import pty
import select
import subprocess
import termios
import time
from pathlib import Path

import pytest

from tests.support.command import KEYHAUL
from tests.support.sops import CANARY
from tests.support.tools import EDITORS, call

_VIMRC = """\
autocmd!
set nocompatible backup undofile swapfile updatecount=1 viminfo='9,<9 viminfofile=~/kept/info
set backupskip= backupdir=~/kept directory=~/kept undodir=~/kept
autocmd BufEnter * setlocal undofile
autocmd BufWritePost * call writefile(glob("~/kept/*", 0, 1) + glob("~/kept/.*.s*", 0, 1), expand("~/seen"))
"""
_EMACS = """\
(setq backup-directory-alist '(("." . "~/kept")) backup-enable-predicate (lambda (_) t)
      auto-save-file-name-transforms '((".*" "~/kept/" t)) inhibit-startup-screen t
      savehist-additional-variables '(kill-ring) native-comp-jit-compilation nil)
(savehist-mode 1)
(add-hook 'before-save-hook (lambda () (do-auto-save) (write-region
  (string-join (directory-files "~/kept" nil "#") " ") nil "~/seen")))
"""
SETTINGS = {
    ".vimrc": _VIMRC,
    ".config/nvim/init.vim": _VIMRC,
    ".config/nano/nanorc": "set backup\nset backupdir kept\nset historylog\nset positionlog\n",
    ".emacs": _EMACS,
}
# Each searches for the secret or cuts it, and saves another value.
KEYS = {
    "vim": f"/{CANARY}\rCnew\x1b:wq\r",
    "nvim": f"/{CANARY}\rCnew\x1b:wq\r",
    "nano": f"\x17{CANARY}\r\x0bpassword: new\x13\x18",
    "emacs": "\x1bf\x06\x06\x0bnew\x18\x13\x18\x03",
}


@pytest.fixture(autouse=True)
def surroundings(age_key, home, tmp_path, monkeypatch):
    for name, text in SETTINGS.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "kept").mkdir()
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    monkeypatch.setenv("TERM", "vt100")
    # As root, nano does not go by HOME.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    Path("kept").symlink_to(home / "kept")


def type_into(command, keys):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 200))
    # The child of a new session gets the first terminal that it opens.
    attached = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(theirs), *map(str, command)]
    screen, deadline = b"", time.monotonic() + 20
    with subprocess.Popen(attached, start_new_session=True) as process:
        try:
            while process.poll() is None:
                assert time.monotonic() < deadline, screen[-2000:]
                if select.select([ours], [], [], 0.1)[0]:
                    screen += (printed := os.read(ours, 65536))
                    if b"\x1b[5n" in printed:  # Neovim waits for the terminal's status
                        os.write(ours, b"\x1b[0n")
                if keys and CANARY.encode() in screen:
                    os.write(ours, keys.encode())
                    keys = ""
        finally:
            process.terminate()
            os.close(ours)
            os.close(theirs)
    assert process.returncode == 0, screen[-2000:]


def traces(home):
    files = [path for path in home.rglob("*") if path.is_file()]
    return [path for path in files if CANARY.encode() in path.read_bytes() or path.parent.name == "kept"]


@pytest.mark.parametrize("editor", EDITORS)
def test_alone_the_editor_keeps_the_secret(programs, home, editor):
    Path("a.yaml").write_text(f"password: {CANARY}\n")
    type_into([programs[EDITORS[editor]] / editor, *["-nw"][: editor == "emacs"], "a.yaml"], KEYS[editor])
    assert Path("a.yaml").read_text() == "password: new\n"
    assert any(CANARY.encode() in path.read_bytes() for path in traces(home))


@pytest.mark.parametrize(
    ("editor", "command"),
    [
        *((editor, "{} -nw" if editor == "emacs" else "{}") for editor in EDITORS),
        ("vim", "./editor"),
        ("nano", "./editor --backup"),
        ("vim", "env A=b {} --"),
        ("vim", "./vi"),
    ],
)
def test_under_edit_it_keeps_nothing(programs, age_key, home, monkeypatch, editor, command):
    program = programs[EDITORS[editor]] / editor
    Path("editor").symlink_to(program)
    Path("vi").write_text(f'#!/bin/sh\nexec {program} "$@"\n')
    Path("vi").chmod(0o755)
    Path("a.yaml").write_bytes(age_key.encrypt(f"password: {CANARY}\n", "a.yaml"))
    monkeypatch.setenv("SOPS_EDITOR", command.format(program))
    type_into([*KEYHAUL, "edit", "a.yaml"], KEYS[editor])
    assert call("sops", "decrypt", "a.yaml") == b"password: new\n"
    assert traces(home) == []
    if editor != "nano":  # the user's settings were read, and there was no swap file while it ran
        assert (home / "seen").read_text().strip() == ""
