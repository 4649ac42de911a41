"""Options that keep an editor from copying the plaintext into history, swap, undo or backup files."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from keyhaul.errors import KeyhaulError
from keyhaul.programs import process

_VIM_OPTIONS = ("noswapfile", "nobackup", "nowritebackup", "noundofile", "patchmode=", "viminfo=")
# A small build lacks some of them.
_VIM_SETTINGS = " | ".join(f"silent! set {option}" for option in _VIM_OPTIONS)
# A vimrc runs after --cmd, and the file is read before -c. Its own autocommands may run later still.
_VIM = [
    *("-n", "-i", "NONE", "--cmd", "augroup keyhaul"),
    *("--cmd", f"autocmd BufReadPre * {_VIM_SETTINGS}", "--cmd", "augroup END"),
    *("-c", _VIM_SETTINGS, "-c", f"autocmd BufEnter,BufWritePre,VimLeavePre * {_VIM_SETTINGS}"),
]
# nano has no option that undoes `set backup` or `set historylog`, apart from this and ignoring nanorc.
_NANO = ["--restricted"]
_EMACS = [
    "--eval",
    """(progn
  (setq-default make-backup-files nil backup-inhibited t auto-save-default nil create-lockfiles nil
                undo-tree-auto-save-history nil desktop-save nil)
  (dolist (mode '(savehist-mode desktop-save-mode recentf-mode save-place-mode undo-fu-session-global-mode))
    (when (and (boundp mode) (symbol-value mode)) (funcall mode -1)))
  (dolist (saver '(savehist-save desktop-save)) (advice-add saver :override #'ignore)))""",
]
_EDITORS = {
    r"(?:[rgmen]|rg)?vim(?:x|\..*|-.*)?": _VIM,
    r"r?nano(?:-.*)?": _NANO,
    r"emacs(?:[-.\d].*)?": _EMACS,
    r"pico|busybox|nvi": [],  # what `nano` and `vi` are on some systems
}


def without_traces(command: list[str]) -> list[str]:
    """The options come last, so that they override the user's."""
    programs = command[:1]
    if Path(command[0]).name == "env":
        programs = [word for word in command[1:] if "=" not in word and shutil.which(word)][:1]
    end = len(command) - (command[-1] == "--")
    return [*command[:end], *(option for each in programs for option in _options(each)), *command[end:]]


def _options(program: str) -> list[str]:
    """`editor` and `vi` are often links."""
    path = Path(shutil.which(program) or program)
    for name in (path.resolve().name, path.name):
        for pattern, options in _EDITORS.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                return options
    if path.name == "vi":
        with suppress(KeyhaulError):
            if process.run([str(path), "--version"], seconds=5).stdout.startswith((b"VIM", b"NVIM")):
                return _VIM
    return []
