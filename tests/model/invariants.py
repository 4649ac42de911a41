"""What must hold at every moment, and what must hold once the faults are lifted."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

from tests.model.clusters import PLURALS, Live
from tests.model.model import CANARY, Key, Model
from tests.model.processes import Process
from tests.model.services import Request

OUTSIDE = "edited-by-hand"
_RECORD = "sh.helm.release.v1."
_SPELLINGS = [CANARY.encode(), *(b64encode(CANARY.encode()[start:])[:16] for start in range(3))]


class ViolationError(Exception):
    def __init__(self, invariant: str, text: str) -> None:
        super().__init__(f"{invariant}: {text}")
        self.invariant, self.text = invariant, text


def has_canary(data: bytes) -> bool:
    """In clear, or in base64 at any alignment."""
    return any(each in data for each in _SPELLINGS)


def is_modelled(name: str) -> bool:
    return name.partition("-")[0] in PLURALS


class Invariants:
    def __init__(self, model: Model, note: Callable[[str], None]) -> None:
        self._model, self._note = model, note
        self.violation: ViolationError | None = None
        """The first. Whatever waits raises it."""
        self.live: dict[Key, Live] = {}
        """As the watches tell it."""
        self.deleted_by_hand: set[str] = set()
        self.meddled: set[Key] = set()
        self.holder: Process | None = None
        """The last process whose write to the hub's Lease was accepted."""
        self._late_writers: set[object] = set()
        self._scanned: dict[Path, tuple[int, int]] = {}

    def fail(self, invariant: str, text: str) -> None:
        self.violation = self.violation or ViolationError(invariant, text)

    def objects(self) -> dict[Key, Live]:
        return {key: each for key, each in self.live.items() if is_modelled(key[1])}

    def see_change(self, cluster: str, name: str, now: Live, is_gone: bool) -> None:
        key = cluster, name
        before = self.live.pop(key, None)
        if not is_gone:
            self.live[key] = now
        is_deleted = (is_gone or now.is_going) and not (before and before.is_going)
        if not is_deleted or now.uid in self.deleted_by_hand or name.startswith(_RECORD):
            return
        if reason := self._model.why_it_must_stay(key) if is_modelled(name) else "it never leaves Git":
            self.fail("no loss", f"{name} on the {cluster} was deleted, although {reason}")

    def see_request(self, request: Request) -> None:
        if has_canary(request.path.encode()) or ("/secrets" not in request.path and has_canary(request.body)):
            self.fail("no canary", f"one is in the request {request}")
        if request.is_write:
            who = request.sender.name if request.sender else ""
            request.on_answer.append(lambda status: self._note(f"    {who} {request}: {status}"))
        if request.sender and request.is_lease and request.method in ("POST", "PUT"):
            request.on_answer.append(lambda status: self._see_renewal(request, status))
        elif request.sender and request.is_write and "/namespaces/model-" in request.path:
            self._see_write(request)

    def _see_renewal(self, request: Request, status: int) -> None:
        if status < 300 and self.holder is not request.sender:
            self.holder = request.sender
            self._note(f"    {request.sender.name} has the Lease")

    def _see_write(self, request: Request) -> None:
        """No Lease can stop a write that was on its way out when its process froze: one for a connection."""
        if request.sender is not self.holder:
            if request.connection in self._late_writers:
                self.fail("one writer", f"{request.sender.name} has lost the Lease, and sent {request}")
            self._late_writers.add(request.connection)

    def check_files(self, *folders: Path) -> None:
        for file in (each for folder in folders for each in folder.rglob("*")):
            try:
                stamp = (status := file.stat()).st_mtime_ns, status.st_size
                data = file.read_bytes() if self._scanned.get(file) != stamp and file.is_file() else b""
            except FileNotFoundError:
                continue
            self._scanned[file] = stamp
            if has_canary(data):
                self.fail("no canary", f"one is in {file}")
            if file.suffix in (".out", ".err") and (
                crash := re.search(rb'(Traceback|unexpected |"bug").*', data)
            ):
                self.fail("no crash", f"{file.name} has {crash[0][:600].decode()}")

    def check_text(self, what: str, text: object) -> None:
        if has_canary(json.dumps(text).encode()):
            self.fail("no canary", f"one is in {what}")

    def differences(self, live: dict[Key, Live], *, only_declared: bool = False) -> list[ViolationError]:
        """Between these objects and the model."""
        model, found = self._model, []
        expected = model.expected(self.meddled)
        for key, data in expected.items():
            found += [] if only_declared and data is None else _compare(key, data, live.get(key))
        if only_declared or model.hold or not model.prunes:
            return found
        orphans = {key for key in live.keys() - expected.keys() if is_modelled(key[1])}
        records = {key: each.labels for key, each in live.items() if key[1].startswith(_RECORD)}
        orphans |= {
            key for key, each in records.items() if (key[0], each["name"]) not in model.head.releases()
        }
        found += [
            ViolationError("no orphan", f"{name} is still on the {cluster}") for cluster, name in orphans
        ]
        deployed = {(key[0], each["name"]) for key, each in records.items() if each["status"] == "deployed"}
        missing = model.head.releases() - deployed
        return found + [ViolationError("convergence", f"{name} is not deployed") for _, name in missing]


def _compare(key: Key, data: dict[str, str] | None, live: Live | None) -> list[ViolationError]:
    what = f"{key[1]} on the {key[0]}"
    if data is None:
        return [ViolationError("convergence", f"{what} is not in what its unit is held at")] if live else []
    if not live or live.is_going:
        return [ViolationError("convergence", f"{what} is missing")]
    # A key that someone else has written is theirs, and stays if Git drops it before the repair.
    if extra := [name for name, each in live.data.items() if name not in data and each != OUTSIDE]:
        return [ViolationError("no removed key", f"{what} still has {extra}")]
    if wrong := {name: live.data.get(name) for name in data if live.data.get(name) != data[name]}:
        return [ViolationError("convergence", f"{what} has {wrong}, and not {data}")]
    return []
