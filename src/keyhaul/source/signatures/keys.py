"""Who may sign, and what gpg and ssh-keygen say of one signature. git and its settings have no part in it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from keyhaul.errors import SetupError
from keyhaul.programs.process import Finished, run
from keyhaul.programs.staging import write_file
from keyhaul.source.mounted import files_in, read_mounted

UNSIGNED = "is not signed"
_SECONDS = 30.0
_BAD = "has a bad signature: it does not match what was signed"
_SSH_KEY = re.compile(rb"(?m)^(?![ \t]*#)(?:.*?[ \t])??((?:sk-)?(?:ssh|ecdsa)-[\w@.-]+[ \t]+AAAA[\w+/=]+)")
# Any of these refuses, whatever else gpg reports.
_PGP_REFUSALS = {
    "BADSIG": _BAD,
    "REVKEYSIG": "is signed by the revoked OpenPGP key {}",
    "EXPKEYSIG": "is signed by the expired OpenPGP key {}",
    "EXPSIG": "has an expired signature by the OpenPGP key {}",
    "NO_PUBKEY": "is signed by the unknown OpenPGP key {}",
    "ERRSIG": "has a signature by the OpenPGP key {} that gpg cannot check",
}


@dataclass(frozen=True, repr=False)
class TrustedKeys:
    """The files' content at one moment."""

    pgp: tuple[tuple[str, bytes], ...] = ()
    """Each with the name of its file. One without a name is passed over if gpg cannot import it."""
    allowed_signers: bytes = b""
    revoked: bytes = b""
    key_ids: frozenset[str] | None = None
    """The long ids of the only OpenPGP keys and subkeys that may sign."""

    @classmethod
    def of_pgp(cls, keys: Iterable[bytes], allowed: Iterable[str] | None = None) -> "TrustedKeys":
        """`allowed` has long key ids or fingerprints. No SSH key is trusted."""
        ids = None if allowed is None else frozenset(each.upper()[-16:] for each in allowed)
        return cls(tuple(("", _with_plain_lines(each)) for each in keys), key_ids=ids)

    @classmethod
    def of_secret(cls, entries: Mapping[str, bytes]) -> "TrustedKeys":
        """As Flux reads one: `*.sshpub` is in the format of authorized_keys, and all else is OpenPGP."""
        ssh = [data for name, data in sorted(entries.items()) if name.endswith(".sshpub")]
        pgp = [data for name, data in sorted(entries.items()) if not name.endswith(".sshpub")]
        signers = b"".join(b"* %s\n" % key for data in ssh for key in _SSH_KEY.findall(data))
        return replace(cls.of_pgp(filter(_looks_like_pgp, pgp)), allowed_signers=signers)

    @property
    def public(self) -> "TrustedKeys":
        """Fit to be stored: fluxd's keyring holds secret keys too."""
        blocks = [_without_secrets(block) for _, data in self.pgp for block in _blocks(data)]
        return replace(self, pgp=tuple(("", block) for block in blocks if block))

    @classmethod
    def read(cls, pgp: Sequence[Path], allowed_signers: Path | None, revoked: Path | None) -> "TrustedKeys":
        files = [(file, _read(file)) for path in pgp for file in files_in(path)]
        return cls(
            tuple((str(file), data) for file, data in files if file in pgp or _looks_like_pgp(data)),
            _read(allowed_signers) if allowed_signers else b"",
            _read(revoked) if revoked else b"",
        )

    @property
    def trusts_any(self) -> bool:
        return bool(self.pgp or self.allowed_signers.strip())


class Judge:
    """Works in `folder`, on copies, so that one check sees one state of the keys."""

    def __init__(self, keys: TrustedKeys, folder: Path) -> None:
        self._keys, self._folder = keys, folder
        self._signature = str(folder / "signature")
        self._has_imported = False
        write_file(folder / "allowed_signers", keys.allowed_signers)
        write_file(folder / "revoked", keys.revoked)

    def objection(self, payload: bytes, signature: bytes) -> str | None:
        """Words that follow "the commit", or None for a good signature by a trusted key."""
        if not signature:
            return UNSIGNED
        write_file(Path(self._signature), signature)
        if signature.startswith(b"-----BEGIN PGP "):
            return self._pgp_objection(payload)
        if signature.startswith(b"-----BEGIN SSH SIGNATURE-----"):
            return self._ssh_objection(payload)
        return "has a signature that is neither OpenPGP nor SSH"

    def _pgp_objection(self, payload: bytes) -> str | None:
        self._import_keys()
        verified = self._gpg("--verify", self._signature, "-", stdin=payload)
        lines = re.findall(r"(?m)^\[GNUPG:\] (\w+) ?(\w*)", verified.stdout.decode(errors="replace"))
        said = dict(lines)
        for word, refusal in _PGP_REFUSALS.items():
            if word in said:
                return refusal.format(said[word])
        is_good = verified.status == 0 and {"GOODSIG", "VALIDSIG"} <= said.keys()
        if not is_good:
            return _BAD
        if (allowed := self._keys.key_ids) is not None and said["GOODSIG"][-16:] not in allowed:
            return f"is signed by the OpenPGP key {said['GOODSIG']}, which is not among those allowed"
        return None

    def _import_keys(self) -> None:
        if self._has_imported:
            return
        blocks = [(file, block) for file, data in self._keys.pgp for block in _blocks(data)]
        # A revocation may be listed before its key, so what fails gets a second turn.
        for file, block in [each for each in blocks if self._gpg("--import", stdin=each[1]).status]:
            imported = self._gpg("--import", stdin=block)
            if b"No agent running" in imported.stderr:  # gpg stops at the first secret key
                imported = self._gpg("--import", stdin=_public_halves(block))
            if file and imported.status and b"no public key - can't apply revocation" not in imported.stderr:
                raise SetupError("gpg cannot import this file as OpenPGP keys", file=file)
        self._has_imported = True

    def _gpg(self, *arguments: str, stdin: bytes) -> Finished:
        alone = (f"--homedir={self._folder}", "--no-options", "--no-autostart", "--disable-dirmngr")
        command = ["gpg", *alone, "--batch", "--status-fd=1", "--no-auto-check-trustdb", *arguments]
        return run(command, seconds=_SECONDS, stdin=stdin, env={"LC_ALL": "C"})

    def _ssh_objection(self, payload: bytes) -> str | None:
        """Validity is judged now, and not at the commit's date as git does: the signer chooses that."""
        checked = self._keygen("check-novalidate", "-n", "git", stdin=payload)
        if b"No user exists" in checked.stderr:
            raise SetupError("ssh-keygen does not run as a user who is not in /etc/passwd")
        if checked.status or not (found := re.search(rb"SHA256:[\w+/]+", checked.stdout)):
            return _BAD
        key, signers = found[0].decode(), ("-f", str(self._folder / "allowed_signers"))
        listed = self._keygen("find-principals", *signers)
        if listed.status:
            if b"not yet valid" in listed.stderr:
                return f"is signed by the SSH key {key}, which is not valid yet"
            return f"is signed by the {'expired' if b'expired' in listed.stderr else 'unknown'} SSH key {key}"
        revoked = ("-r", str(self._folder / "revoked")) if self._keys.revoked.strip() else ()
        for principal in filter(None, listed.stdout.decode(errors="replace").splitlines()):
            # Only the debugging output tells a revoked key from a list that cannot be read.
            options = ("-vvv", "-n", "git", "-I", principal, *signers, *revoked)
            verified = self._keygen("verify", *options, stdin=payload)
            if verified.status == 0:
                return None
            if b"Key is revoked" in verified.stderr:
                return f"is signed by the revoked SSH key {key}"
            if b"sshkey_check_revoked" in verified.stderr:
                raise SetupError(
                    "the file of --revoked-keys is neither SSH public keys nor a revocation list"
                )
        return f"is signed by the SSH key {key}, which is not allowed to sign for git"

    def _keygen(self, action: str, *arguments: str, stdin: bytes = b"") -> Finished:
        command = ["ssh-keygen", "-Y", action, "-s", self._signature, *arguments]
        return run(command, seconds=_SECONDS, stdin=stdin, env={"LC_ALL": "C"})


def _read(file: Path) -> bytes:
    return _with_plain_lines(read_mounted(file))


def _with_plain_lines(data: bytes) -> bytes:
    data = data.removeprefix(b"\xef\xbb\xbf")
    is_binary = data.startswith(b"SSHKRL") or data[:1] >= b"\x80"
    return data if is_binary else data.replace(b"\r\n", b"\n")


def _looks_like_pgp(data: bytes) -> bool:
    """Every binary packet starts with its top bit set."""
    return b"-----BEGIN PGP " in data or data[:1] >= b"\x80"


def _blocks(data: bytes) -> list[bytes]:
    _, *armoured = re.split(rb"(?m)^(?=-----BEGIN PGP )", data)
    return armoured or [data]


def _without_secrets(block: bytes) -> bytes:
    # A revocation by itself is a signature packet, in the old or the new format.
    is_revocation = block[:1] in (b"\x88", b"\x89", b"\xc2")
    is_public = is_revocation or block.startswith(b"-----BEGIN PGP PUBLIC KEY BLOCK")
    return block if is_public else _public_halves(block)


def _public_halves(secret_keys: bytes) -> bytes:
    from pysequoia import Cert

    try:
        return b"".join(map(bytes, Cert.split_bytes(secret_keys)))
    except RuntimeError:
        return b""
