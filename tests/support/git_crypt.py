"""A clone as `git-crypt unlock` leaves it, with the keys that the real program made for the fixtures."""

from pathlib import Path

from keyhaul.secrets.git_crypt import parse_keys

FIXTURES = Path(__file__).parent.parent / "fixtures"
KEY_FILES = {"default": FIXTURES / "keys/git-crypt.key", "dev": FIXTURES / "keys/git-crypt-dev.key"}


def crypted(text: str, key="default") -> bytes:
    return parse_keys(KEY_FILES[key].read_bytes())[0].encrypt(text.encode())


def unlock(repo, files):
    """`files` are the plaintexts, which take the place of what was committed."""
    keys = {f".git/git-crypt/keys/{name}": file.read_bytes() for name, file in KEY_FILES.items()}
    return repo.write(keys | files)
