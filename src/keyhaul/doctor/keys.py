"""Tries each key that the files name, once, and works out which failures matter."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from keyhaul.activity import doing
from keyhaul.build.documents import stays_encrypted
from keyhaul.doctor.findings import CheckStatus, CheckStep, KeyFinding
from keyhaul.errors import InputError, KeyhaulError, LimitError, NoKeyError
from keyhaul.problems import storable
from keyhaul.programs.threads import for_each
from keyhaul.secrets.files import FILES_AT_ONCE, Files
from keyhaul.secrets.keys.keyring import NoPgpKeyError
from keyhaul.secrets.keys.provider import Cause, KeyMissError, WrappedKey
from keyhaul.secrets.keys.trace import Trace, tracing
from keyhaul.secrets.sops.metadata import Metadata

_SAMPLES = 3
# These may be the fault of the one file that was tried.
_PERHAPS_THE_FILE = (Cause.DAMAGED, Cause.WRONG_CONTEXT, Cause.NOT_FOUND)


@dataclass
class _Key:
    provider: str
    name: str
    entries: list[WrappedKey] = field(default_factory=list)
    files: dict[str, None] = field(default_factory=dict)
    trace: Trace = field(default_factory=Trace)
    seconds: float = 0.0
    miss: KeyMissError | None = None
    is_needed: bool = False


class KeyTrials:
    def __init__(self, files: Files, paths: Iterable[str]) -> None:
        self.unopened: list[str] = []
        self.errors: list[KeyhaulError] = []
        self.warnings: list[KeyhaulError] = []
        self._files = files
        self._keys: dict[str, _Key] = {}
        sops_files = {path: metadata for path in paths if (metadata := self._inspect(path))}
        untried = [key for key in self._keys.values() if key.entries]
        with doing("trying keys"):
            for_each(untried, self._try, FILES_AT_ONCE)
        for path, metadata in sops_files.items():
            self._judge(path, metadata)

    def findings(self) -> list[KeyFinding]:
        keys = sorted(self._keys.values(), key=lambda key: (-len(key.files), key.provider, key.name))
        return [_finding(key) for key in keys]

    def _inspect(self, path: str) -> Metadata | None:
        try:
            self._peel(path)
            stored = self._files.peek(path)
            if stored.sops is None or stays_encrypted(stored):
                return None
            metadata = stored.sops.metadata
        except NoKeyError:
            self.unopened.append(path)
        except LimitError:
            pass  # a large file is seldom a secret, and a render that needs it says so
        except KeyhaulError as error:
            (self.warnings if isinstance(error, InputError) else self.errors).append(error.at(path))
        else:
            for entry in (entry for group in metadata.groups for entry in group):
                key = self._keys.setdefault(entry.master, _Key(entry.provider, entry.name))
                key.entries.append(entry)
                key.files[path] = None
            return metadata
        return None

    def _peel(self, path: str) -> None:
        """git-secret and git-crypt name their keys only by coming off."""
        started = time.monotonic()

        def note(provider: str, name: str, miss: KeyMissError | None) -> None:
            key = _Key(provider, name, [], {}, trace, time.monotonic() - started, miss, is_needed=True)
            self._keys.setdefault(repr((provider, name, bool(miss))), key).files[path] = None

        with tracing() as trace:
            try:
                layers = self._files.peek(path).decryptions
            except NoPgpKeyError as error:
                note("pgp", error.recipients, error.miss)
                raise
            except NoKeyError as error:
                reason = "; ".join(detail.partition("\t")[2] for detail in error.details)
                note("git-crypt", "symmetric key", KeyMissError(reason, error.hint))
                raise
        for use in (use for layer in layers for use in layer.keys):
            trace.credential = use.credential
            note(use.provider, use.key, None)

    def _try(self, key: _Key) -> None:
        started = time.monotonic()
        with tracing() as key.trace:
            for entry in key.entries[:_SAMPLES]:
                try:
                    key.trace.credential, key.miss = self._files.opener.keyring.unwrap(entry).credential, None
                    break
                except KeyMissError as miss:
                    key.miss = miss
                    if miss.cause not in _PERHAPS_THE_FILE:
                        break
        key.seconds = time.monotonic() - started

    def _judge(self, path: str, metadata: Metadata) -> None:
        groups = [[self._keys[entry.master] for entry in group] for group in metadata.groups]
        shut = [group for group in groups if all(key.miss for key in group)]
        if len(groups) - len(shut) < metadata.threshold:
            self.unopened.append(path)
            for key in (key for group in shut for key in group):
                key.is_needed = True


def _finding(key: _Key) -> KeyFinding:
    miss, entry = key.miss, key.entries[0] if key.entries else WrappedKey(key.provider, {})
    context = entry.fields.get("context")
    pairs = (
        ",".join(f"{name}:{value}" for name, value in context.items()) if isinstance(context, dict) else ""
    )
    return KeyFinding(
        provider=storable(key.provider),
        key=storable(key.name),
        role=storable(entry.text("role")) or None,
        profile=storable(entry.text("aws_profile")) or None,
        context=storable(pairs or entry.text("context")) or None,
        status=CheckStatus.OK
        if not miss
        else CheckStatus.FAILED
        if key.is_needed
        else CheckStatus.NOT_NEEDED,
        files=[storable(path) for path in key.files],
        credential=key.trace.credential and storable(key.trace.credential),
        seconds=round(key.seconds, 3),
        steps=[CheckStep(name, round(seconds, 3)) for name, seconds in key.trace.seconds().items()],
        cause=miss.cause if miss else None,
        reason=storable(miss.reason) if miss else None,
        hint=miss.hint if miss else None,
    )
