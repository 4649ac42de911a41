"""Encrypts to OpenPGP public keys, from key files or the user's keyring. No key server is asked."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial, reduce

import pysequoia
from pysequoia import Cert
from pysequoia.packet import Packet, PacketPile, SignatureType, Tag

from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind
from keyhaul.secrets.keys.pgp.gpg import Gpg, throwaway_gpg, users_home
from keyhaul.secrets.keys.pgp.packets import key_blocks, recipients_of
from keyhaul.secrets.keys.provider import Cause, KeyMissError, WrappedKey

_NAME = re.compile(r"(?:0x)?([0-9a-f]{8}|[0-9a-f]{16}|[0-9a-f]{40}|[0-9a-f]{64})(!?)")
_RENEW = "get the current public key from its owner, or take the key out of .sops.yaml"

_Encrypt = Callable[[bytes], bytes]
_Part = list[Packet]
"""A primary key or a subkey, then the packets that belong to it."""


class PgpRecipients:
    """Each key is found and checked once. After that most need no process."""

    def __init__(self, files: list[KeyFile], cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._lock = threading.Lock()
        self._known: dict[str, _Encrypt | KeyMissError] = {}
        self._files = [file for file in files if file.kind in (KeyKind.PGP, KeyKind.PUBLIC_PGP)]
        self._certificates: list[Cert] | None = None
        self._problems: list[str] = []

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        with self._lock:
            if key.name not in self._known:
                try:
                    self._known[key.name] = self._prepare(key.name)
                except KeyMissError as miss:
                    self._known[key.name] = miss
        if isinstance(encrypt := self._known[key.name], KeyMissError):
            raise encrypt.with_traceback(None)
        return {"enc": encrypt(secret).decode().strip()}

    def _prepare(self, text: str) -> _Encrypt:
        if not (match := _NAME.fullmatch(text.lower().replace(" ", ""))):
            raise KeyMissError("it is not a fingerprint or a key ID", cause=Cause.DAMAGED)
        name, exact = match.groups()
        certificate = self._find(name)
        parts = _parts(certificate)
        _check_primary_key(certificate, parts[0])
        chosen = [part for part in parts if _is_named(part[0], name)] if exact else parts
        if encrypt := _in_process(parts[0], _encryption_key(chosen, parts[0])):
            return encrypt
        # ElGamal, SHA-1 self-signatures and the like, which gpg still accepts. It checks the key anew.
        gpg = self._cleanup.enter_context(throwaway_gpg(bytes(certificate), "the public key", public=True))
        return partial(gpg.encrypt, f"{chosen[0][0].fingerprint}{exact}")

    def _find(self, name: str) -> Cert:
        found = _matching(self._given(), name)
        if not found and users_home().is_dir():
            found = _matching(_exported(Gpg(users_home(), "the keyring"), name), name)
        if not found:
            places = ", ".join([*(file.origin for file in self._files), f"the keyring {users_home()}"])
            raise KeyMissError(
                "; ".join([f"no public key for it in {places}", *self._problems]),
                "pass the public key with --keys, or import it into your GnuPG keyring",
            )
        if len({certificate.fingerprint for certificate in found}) > 1:
            raise KeyMissError("several keys have this ID", "name the key by its full fingerprint")
        return reduce(Cert.merge, found)  # only one of the copies may carry a revocation

    def _given(self) -> list[Cert]:
        if self._certificates is None:
            self._certificates = [
                certificate
                for file in self._files
                for block in key_blocks(file.data)
                for certificate in self._parse(block, file.origin)
            ]
        return self._certificates

    def _parse(self, block: bytes, origin: str) -> list[Cert]:
        with suppress(RuntimeError, OSError):
            return Cert.split_bytes(block)
        try:  # pysequoia refuses the secret part of a few sound keys
            with throwaway_gpg(block, origin) as gpg:
                return _exported(gpg)
        except KeyMissError as miss:
            self._problems.append(f"cannot use {origin} as an OpenPGP key ({miss.reason})")
            return []


def _exported(gpg: Gpg, *names: str) -> list[Cert]:
    data = gpg.call("--export", "--", *names).stdout
    try:
        return Cert.split_bytes(data) if data else []
    except (RuntimeError, OSError):
        raise KeyMissError(f"its entry in {gpg.description} is of a kind that keyhaul cannot read") from None


def _matching(certificates: list[Cert], name: str) -> list[Cert]:
    return [each for each in certificates if any(_is_named(part[0], name) for part in _parts(each))]


def _is_named(key: Packet, name: str) -> bool:
    return name == (key.fingerprint or "").lower() or (key.key_id or "").lower().endswith(name)


def _parts(certificate: Cert) -> list[_Part]:
    parts: list[_Part] = []
    for packet in PacketPile.from_bytes(bytes(certificate)):
        with suppress(RuntimeError):  # a packet of an unknown kind
            if packet.tag in (Tag.PublicKey, Tag.PublicSubkey):
                parts.append([])
            parts[-1].append(packet)
    return parts


def _check_primary_key(certificate: Cert, primary: _Part) -> None:
    if certificate.is_revoked or _is_revoked(primary, primary):
        raise KeyMissError("the key is revoked", _RENEW, Cause.DISABLED)
    with suppress(RuntimeError):  # such a key is left to gpg
        if (end := certificate.expiration) and end <= datetime.now(UTC):
            raise KeyMissError(f"the key expired on {end:%Y-%m-%d}", _RENEW, Cause.EXPIRED)


def _own_signatures(part: _Part, primary: _Part) -> Iterator[Packet]:
    key = primary[0]
    for packet in part:
        if packet.tag == Tag.Signature and (
            packet.issuer_key_id == key.key_id or packet.issuer_fingerprint == key.fingerprint
        ):
            yield packet


def _is_revoked(part: _Part, primary: _Part) -> bool:
    revocation = SignatureType.KeyRevocation if part is primary else SignatureType.SubkeyRevocation
    return any(each.signature_type == revocation for each in _own_signatures(part, primary))


def _encryption_key(parts: list[_Part], primary: _Part) -> _Part:
    """The newest sound subkey, as gpg chooses. Left to itself, pysequoia would use an expired one."""
    usable, why = [], "it has no key for encryption"
    for part in sorted(parts, key=lambda part: (part is not primary, part[0].key_created)):
        bindings = [each for each in _own_signatures(part, primary) if each.key_flags]
        binding = max(bindings, key=lambda each: each.signature_created or 0, default=None)
        flags = binding and binding.key_flags
        if flags and not (flags.storage_encryption or flags.transport_encryption):
            continue
        created, lifetime = part[0].key_created, binding and binding.key_validity_period
        if _is_revoked(part, primary):
            why = "its encryption key is revoked"
        elif created and lifetime and created + lifetime <= datetime.now(UTC):
            why = f"its encryption key expired on {created + lifetime:%Y-%m-%d}"
        else:
            usable.append(part)
    if not usable:
        raise KeyMissError(why, _RENEW, Cause.DISABLED)
    return usable[-1]


def _in_process(primary: _Part, part: _Part) -> _Encrypt | None:
    """None unless the message is to this one key, and in the form that gpg reads."""
    with suppress(RuntimeError, OSError, KeyMissError):
        certificate = Cert.from_packets(primary if part is primary else [*primary, *part])
        if recipients_of(pysequoia.encrypt(b"trial", [certificate])) == {part[0].key_id}:
            return lambda secret: pysequoia.encrypt(secret, [certificate])
    return None


def encrypt_like(message: bytes, content: bytes, public_keys: list[bytes]) -> bytes:
    """A message to exactly the subkeys that `message` is for. Raises KeyMissError."""
    known: dict[str, Cert] = {}
    for block in public_keys:
        with suppress(RuntimeError, OSError):
            known |= {each.fingerprint: each for each in Cert.split_bytes(block)}
    readers, certificates = recipients_of(message), []
    for key_id in sorted(readers):
        try:
            found = _matching(list(known.values()), key_id)
            if len(found) != 1:
                raise KeyMissError(f"the keyring has {len(found) or 'no'} keys with this ID")
            primary, *_ = parts = _parts(found[0])
            _check_primary_key(found[0], primary)
            part = _encryption_key([each for each in parts if _is_named(each[0], key_id)], primary)
            if not _in_process(primary, part):
                raise KeyMissError("only gpg can encrypt to a key of its kind")
        except KeyMissError as miss:
            raise KeyMissError(f"{key_id.upper()}: {miss.reason}") from None
        certificates.append(Cert.from_packets(primary if part is primary else [*primary, *part]))
    encrypted = pysequoia.encrypt(content, certificates, armor=b"-----BEGIN PGP" in message[:64])
    if recipients_of(encrypted) != readers:
        raise KeyMissError("the new message would have other readers")
    return encrypted
