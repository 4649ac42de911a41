"""Keeps a sync's history in a Secret beside its inventory. docs/inventory.md describes the format."""

import base64
import gzip
import zlib
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keyhaul.errors import LimitError, StateError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object, dig
from keyhaul.programs.threads import in_thread
from keyhaul.source.compressed import inflated
from keyhaul.state.history import Entry
from keyhaul.state.history_bounds import trimmed
from keyhaul.state.settings import SyncName

FORMAT_VERSION = 1
MOST_BYTES = 384 * 1024
_TYPE = "keyhaul.dev/history"


class DamagedHistoryError(StateError):
    pass


class _Content(Struct, frozen=True):
    entries: list[Entry] = []
    marks: dict[str, str] = {}
    """Keyed digests of the inputs that are not in the repository, by which a new process finds the cause."""


async def read_history(client: Client, name: SyncName) -> Sequence[Entry]:
    """Newest first, in one request. Raises a StateError if it is damaged."""
    secret = await client.get(SECRETS, name.state_namespace, _secret_name(name))
    return (await in_thread(lambda: _decode(secret, name))).entries


class HistoryStore:
    """For the holder of the Lease. What it could not store stays until it can."""

    def __init__(self, client: Client, name: SyncName, unsaved: Sequence[Entry] = ()) -> None:
        self._client, self._name = client, name
        self.entries: Sequence[Entry] = list(unsaved)
        """The one that was last added to comes first."""
        self.marks: dict[str, str] = {}
        """As they were loaded."""
        self.is_loaded = False
        self._secret: Object | None = None
        self._changed = {each.id for each in unsaved}
        self._withdrawn: set[str] = set()

    @property
    def unsaved(self) -> list[Entry]:
        return [each for each in self.entries if each.id in self._changed] if self._changed else []

    def put(self, entry: Entry, instead_of: str = "") -> None:
        others = [each for each in self.entries if each.id not in (entry.id, instead_of)]
        self.entries = trimmed(sorted([entry, *others], key=lambda each: each.last_time, reverse=True))
        self._changed.add(entry.id)
        self._withdrawn.add(instead_of)

    async def load(self) -> None:
        """After a DamagedHistoryError, `save` starts a new one."""
        self.is_loaded = False
        secret = await self._client.get(SECRETS, self._name.state_namespace, _secret_name(self._name))
        try:
            content = await in_thread(lambda: _decode(secret, self._name))
        except DamagedHistoryError:
            self._secret, self.is_loaded = secret, True
            raise
        self._secret, self.is_loaded, self.marks, ours = secret, True, content.marks, self.unsaved
        known = {each.id for each in self.entries}
        # Whoever was waiting there has ended without a word.
        theirs = [
            replace(each, outcome="interrupted")
            if each.outcome == "waiting" and each.id not in known
            else each
            for each in content.entries
            if each.id not in self._changed and each.id not in self._withdrawn
        ]
        self._changed |= {each.id for each in content.entries if each.outcome == "waiting"}
        self.entries = sorted([*ours, *theirs], key=lambda each: each.last_time, reverse=True)

    async def save(self, marks: dict[str, str]) -> None:
        try:
            await self._write(marks)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self.load()  # it was deleted or restored, or only the answer was lost
            await self._write(marks)
        self._changed, self._withdrawn = set(), set()

    async def _write(self, marks: dict[str, str]) -> None:
        self.entries, packed = await in_thread(lambda: packed_to_fit(self.entries, marks))
        data = {"version": str(FORMAT_VERSION).encode(), "history": packed}
        place = {"name": _secret_name(self._name), "namespace": self._name.state_namespace}
        new = {"type": _TYPE, "metadata": {**place, "labels": {_TYPE: self._name.name}}}
        secret = (self._secret or new) | {"data": {key: base64.b64encode(data[key]).decode() for key in data}}
        stored = await (self._client.replace if self._secret else self._client.create)(SECRETS, secret)
        self._secret = stored | {"data": None}


def packed_to_fit(entries: Sequence[Entry], marks: dict[str, str]) -> tuple[list[Entry], bytes]:
    kept = trimmed(entries)
    while True:
        plain = msgspec.json.encode(_Content(kept, marks))
        packed = gzip.compress(plain, compresslevel=3, mtime=0)
        # What packs very well is bounded too, since each reader unpacks it.
        share = min(MOST_BYTES / len(packed), 16 * MOST_BYTES / len(plain))
        if share >= 1 or len(kept) <= 1:
            return kept, packed
        kept = trimmed(kept, share * 0.95)


def _secret_name(name: SyncName) -> str:
    return f"{name.object_name}.history"


def _decode(secret: Object | None, name: SyncName) -> _Content:
    if secret is None:
        return _Content()
    version, packed = (base64.b64decode(dig(secret, "data", key) or "") for key in ("version", "history"))
    title = f"the history in the Secret {name.state_namespace}/{_secret_name(name)}"
    try:
        if int(version) > FORMAT_VERSION:
            raise StateError(f"{title} has a format that is newer than this keyhaul", hint="upgrade keyhaul")
        content = msgspec.json.decode(inflated(packed, title), type=_Content)
        if all(
            datetime.fromisoformat(t).tzinfo for each in content.entries for t in (each.time, each.last_time)
        ):
            return content
    except (ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError, LimitError):
        pass
    raise DamagedHistoryError(
        f"{title} is damaged", hint="restore it from a backup; otherwise the sync starts a new one"
    )
