"""Puts git-crypt and git-secret back on a file's new content, for the readers that it had."""

from keyhaul.errors import InputError
from keyhaul.secrets import git_crypt
from keyhaul.secrets.files import Files
from keyhaul.secrets.git_secret import HiddenFiles


def resealed(files: Files, path: str, content: bytes) -> bytes:
    """A file that the snapshot has in clear, as an unlocked clone does, stays so."""
    old, key = files.snapshot.content(files.stored_path(path) or path), None
    if old.startswith(git_crypt.MAGIC):
        old, _, key = files.opener.open_git_crypt(old, files.git_crypt_keys)
    if any(each.scheme == "git-secret" and each.keys for each in files.peek(path).decryptions):
        content = _hidden(content, old, HiddenFiles(files.snapshot))
    return key.encrypt(content) if key else content


def _hidden(content: bytes, old: bytes, hidden: HiddenFiles) -> bytes:
    from keyhaul.secrets.keys.pgp.recipients import encrypt_like
    from keyhaul.secrets.keys.provider import KeyMissError

    try:
        return encrypt_like(old, content, hidden.public_keys())
    except KeyMissError as miss:
        raise InputError(
            f"git-secret's file cannot be encrypted again for all of its readers: {miss.reason}",
            hint=f"bring the keys in {hidden.keys_folder} up to date, run `git secret hide` and commit",
        ) from None
