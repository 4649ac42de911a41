"""Signs a commit or a tag, with OpenPGP or SSH. git and its settings have no part in it."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from keyhaul.errors import InputError, SetupError
from keyhaul.images.settings import ImageSettings
from keyhaul.programs.process import piped, run
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.source.login import Login
from keyhaul.source.mounted import files_in, read_mounted

Sign = Callable[[bytes], bytes]
"""Gives a detached, armoured signature."""

_SECONDS = 30.0
_SSH_KEY = re.compile(rb"-----BEGIN (?!PGP )[A-Z ]*PRIVATE KEY-----")
_HINT = "give one OpenPGP or SSH private key that may sign, with its passphrase if it has one"


def signer_of(key: bytes, passphrase: bytes) -> Sign:
    if _SSH_KEY.search(key):
        return partial(_with_ssh, key, passphrase)
    return partial(_with_pgp, [key], "", passphrase)


def operators_signer(settings: ImageSettings) -> Sign | None:
    """The files are read for each signature, so that a rotation needs no restart."""

    def sign(payload: bytes) -> bytes:
        passphrase = read_mounted(settings.passphrase) if settings.passphrase else b""
        if settings.signing_key:
            return signer_of(read_mounted(settings.signing_key), passphrase)(payload)
        keys = [read_mounted(file) for path in settings.keyring for file in files_in(path)]
        return _with_pgp(keys, settings.signing_key_id, passphrase, payload)

    return sign if settings.signing_key or settings.signing_key_id else None


def _with_ssh(key: bytes, passphrase: bytes, payload: bytes) -> bytes:
    try:
        unlocked = Login(identity=key, password=passphrase).openssh_key()
    except InputError:
        raise SetupError(
            "the signing key is not an SSH private key, or its passphrase does not unlock it", hint=_HINT
        ) from None
    with private_folder() as folder:
        write_file(folder / "key", unlocked)
        command = ["ssh-keygen", "-q", "-Y", "sign", "-n", "git", "-f", str(folder / "key")]
        signed = run(command, seconds=_SECONDS, stdin=payload, env={"LC_ALL": "C", "SSH_AUTH_SOCK": None})
    if signed.status != 0:
        raise SetupError("ssh-keygen cannot sign with the signing key", details=signed.complaint, hint=_HINT)
    return signed.stdout


def _with_pgp(keys: Sequence[bytes], key_id: str, passphrase: bytes, payload: bytes) -> bytes:
    from keyhaul.secrets.keys.pgp.gpg import Gpg, empty_gpg, users_home
    from keyhaul.secrets.keys.provider import KeyMissError

    failure = f"gpg cannot sign with {f'the key {key_id}' if key_id else 'the signing key'}"
    hint = "name a secret key that --git-gpg-key-import has, and that may sign" if key_id else _HINT
    try:
        with ExitStack() as stack:
            gpg = stack.enter_context(empty_gpg("the signing key")) if keys else Gpg(users_home(), "")
            for key in keys:
                gpg.call("--pinentry-mode=error", "--import", stdin=key)
            if not key_id:
                listed = gpg.call("--with-colons", "--list-secret-keys").stdout
                if (count := len(re.findall(rb"(?m)^sec:", listed))) != 1:
                    raise SetupError(f"the signing key holds {count} private keys, not one", hint=hint)
            descriptor = stack.enter_context(piped(passphrase.rstrip(b"\r\n") + b"\n"))
            options = ["--pinentry-mode=loopback", f"--passphrase-fd={descriptor}", "--armor"]
            options += [f"--local-user={key_id}"] if key_id else []
            signed = gpg.call(*options, "--detach-sign", stdin=payload, pass_fds=(descriptor,))
    except KeyMissError as miss:
        raise SetupError(failure, details=[str(miss)], hint=hint) from None
    if signed.status != 0:
        details = [line for line in signed.complaint if line.startswith("gpg:")]
        raise SetupError(failure, details=details, hint=hint)
    return signed.stdout
