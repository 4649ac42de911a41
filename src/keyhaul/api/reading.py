"""`decrypt` and `load`."""

from pathlib import Path

from keyhaul.api.arguments import Paths, StrPath, key_files, text_of
from keyhaul.api.caller import Caller
from keyhaul.api.concealed import SecretBytes, Secrets, concealed
from keyhaul.api.data import data_of
from keyhaul.api.frames import clears_frames
from keyhaul.secrets.standalone import STDIN, decrypt_file, open_file


@clears_frames
def decrypt(path: StrPath, *, keys: Paths = ()) -> bytes:
    """The plaintext of a SOPS, git-secret or git-crypt file. Its repr shows none of it.

    `keys` are key files or folders, which are tried beside the keys that sops would find.
    """
    file, given, caller = _file(path), key_files(keys), Caller()

    def work() -> bytes:
        with caller.opener(given, ignore_mac=False) as opener:
            return SecretBytes(decrypt_file(file, opener))

    return caller.call(work)


@clears_frames
def load(path: StrPath, *, keys: Paths = (), document: int | None = None) -> Secrets:
    """The data of an encrypted YAML, JSON, dotenv or INI file, as a dict whose repr shows none of it.

    `keys` are as for `decrypt`. `document` chooses one of several YAML documents, from 1.
    """
    file, given, caller = _file(path), key_files(keys), Caller()
    if not isinstance(document, int | None):
        raise TypeError("document must be a number")

    def work() -> Secrets:
        with caller.opener(given, ignore_mac=False) as opener:
            return concealed(data_of(open_file(file, opener), document))

    return caller.call(work)


def _file(path: StrPath) -> Path:
    """Standard input belongs to the program, so - is a name like any other."""
    file = Path(text_of(path))
    return file.absolute() if file == STDIN else file
