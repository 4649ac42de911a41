"""The faults. Each waits for the request that sets it off, and says whether it really struck."""

import asyncio
import json
from base64 import b64encode

from tests.model.clusters import LABEL, Live, path_of
from tests.model.history import Fault
from tests.model.invariants import OUTSIDE
from tests.model.model import Key
from tests.model.processes import Process
from tests.model.services import RESET, Request, answer
from tests.model.stage import Stage

_FINALIZER = "example.com/stuck"


class Strike:
    def __init__(self, stage: Stage, fault: Fault) -> None:
        self.stage, self.fault = stage, fault
        self.has_struck = False
        self._seen, self._task = 0, None

    async def arm(self) -> None:
        """Before the step's commit is published."""
        self.stage.services.rules.append(self._see)

    def disarm(self) -> None:
        if self._see in self.stage.services.rules:
            self.stage.services.rules.remove(self._see)

    async def conclude(self) -> None:
        """keyhaul has done what it does for this step. Some faults can still strike now."""
        if self._task:
            await self._task
        if not self.has_struck:
            self.disarm()
            await self._strike_unprompted()

    async def lift(self) -> None:
        self.disarm()

    def _struck(self, text: object) -> None:
        if not self.has_struck:
            self.stage.note(f"  {self.fault.kind} strikes: {text}")
        self.has_struck = True

    def _see(self, request: Request) -> bytes | None:
        if not self._counts(request):
            return None
        self._seen += 1
        return self._strike(request) if self._seen == self.fault.at else None

    def _counts(self, request: Request) -> bool:
        return request.is_write

    def _strike(self, request: Request) -> bytes | None:
        self._task = asyncio.create_task(self._strike_unprompted())

    async def _strike_unprompted(self) -> None:
        pass

    def _writer(self, request: Request | None = None) -> Process | None:
        process = (request and request.sender) or self.stage.invariants.holder
        return process if process and process.is_alive else None


class Kill(Strike):
    def _strike(self, request):
        if self.fault.how == "before":
            return self._kill(self._writer(request), f"before {request}")
        request.on_answer.append(lambda _: self._kill(self._writer(request), f"after {request}"))
        return None

    async def _strike_unprompted(self):
        self._kill(self._writer(), "at no request")
        if self._task:
            await self._task

    def _kill(self, process, when):
        if not process or self.has_struck:
            return None
        process.kill()
        self._struck(f"{process.name} {when}")
        if "runs out" not in self.fault.how:
            self._task = asyncio.create_task(self.stage.expire_leases(process))
        return RESET


class Freeze(Strike):
    _frozen = None

    def _strike(self, request):
        self._freeze(self._writer(request), f"at {request}")

    async def _strike_unprompted(self):
        self._freeze(self._writer(), "at no request")

    def _freeze(self, process, when):
        if process and not process.is_frozen:
            for other in self.stage.processes:  # someone must be left to take over
                if other.is_frozen:
                    other.thaw()
            process.freeze()
            self._frozen = process
            self._struck(f"{process.name} {when}")

    async def lift(self):
        self.disarm()
        if self._frozen and self._frozen.is_frozen:
            self.stage.note(f"  {self._frozen.name} thaws")
            self._frozen.thaw()


class Outage(Strike):
    """From the request that sets it off, until it is lifted."""

    @property
    def _service(self):
        return {"key": "keys", "chart": "charts"}.get(name := self.fault.kind.split()[0], name)

    def _see(self, request):
        if request.service != self._service:
            return None
        if not self.has_struck:
            self._seen += not request.is_lease and (request.is_write or self._service not in self.stage.apis)
            if self._seen < self.fault.at:
                return None
            self._struck(request)
            self.stage.services.cut_watches(self._service)
        if self.fault.how == "lost answers":
            request.on_answer.append(lambda _: RESET)
            return None
        unavailable = {"kind": "Status", "code": 503, "reason": "ServiceUnavailable", "message": "injected"}
        return answer(503, unavailable) if self.fault.how == "503" else RESET

    async def _strike_unprompted(self):
        if self.stage.services.cut_watches(self._service):
            self._struck("the open watches")
            await self.arm()


class QuotingRefusal(Strike):
    """The server, or a webhook, quotes what it refuses."""

    def _see(self, request):
        if not (request.is_write and "/secrets/secret-" in request.path and request.method == "PATCH"):
            return None
        self._struck(request)
        quoted = json.loads(request.body) if request.body.startswith(b"{") else {}
        values = quoted.get("data") or quoted.get("stringData")
        who = 'admission webhook "policy.example.com" denied the request: ' * (self.fault.pick % 2)
        message = f"{who}data: Invalid value: {values}"
        return answer(400, {"kind": "Status", "status": "Failure", "code": 400, "message": message})


class CutWatches(Strike):
    async def _strike_unprompted(self):
        if count := self.stage.services.cut_watches():
            self._struck(f"{count} of them")


class BrokenFile(Strike):
    """It has struck once keyhaul has found the commit wanting."""

    async def arm(self):
        self.stage.broken.append(self.fault.how)

    async def conclude(self):
        head = self.stage.repository.head
        for each in self.stage.processes[-6:]:
            has_failed = any(head in line and "sync failed" in line for line in each.log().splitlines()[-30:])
            if has_failed or (each.status == 1 and head in each.out.read_text()):
                self._struck(f"{each.name} fails")

    async def lift(self):
        self.stage.broken.remove(self.fault.how)


class _Meddling(Strike):
    def _choose(self, among: set[Key] | None = None) -> tuple[Key, Live] | None:
        objects = self.stage.invariants.objects()
        keys = sorted(key for key, each in objects.items() if not each.is_going and key in (among or objects))
        return (key := keys[self.fault.pick % len(keys)], objects[key]) if keys else None

    async def _patch(self, key: Key, patch: dict) -> dict | None:
        self.stage.invariants.meddled.add(key)
        return await self.stage.apis[key[0]].request("PATCH", path_of(self.stage.name, key[1]), patch)

    async def _delete(self, key: Key, live: Live) -> dict | None:
        self.stage.invariants.meddled.add(key)
        self.stage.invariants.deleted_by_hand.add(live.uid)
        only = {"preconditions": {"uid": live.uid}}
        return await self.stage.apis[key[0]].request("DELETE", path_of(self.stage.name, key[1]), only)


class OutsideEdit(_Meddling):
    async def _strike_unprompted(self):
        if not (chosen := self._choose(set(self.stage.model.head.objects())) or self._choose()):
            return
        key, live = chosen
        names = sorted(name for name, each in live.data.items() if each != OUTSIDE)
        if self.fault.how == "delete" or not names:
            if await self._delete(key, live):
                self._struck(f"delete {key}")
            return
        name, value = (
            names[self.fault.pick % len(names)],
            OUTSIDE if self.fault.how == "change a value" else None,
        )
        if key[1].startswith("claim"):
            patch = {"metadata": {"labels": {LABEL + name: value}}}
        else:
            is_encoded = value and key[1].startswith("secret")
            patch = {"data": {name: b64encode(value.encode()).decode() if is_encoded else value}}
        if await self._patch(key, patch):
            self._struck(f"set {key}.{name} to {value}")


class StuckFinalizer(_Meddling):
    """On an object that the step removes. If keyhaul does not delete that in time, someone else does."""

    _chosen = None

    async def arm(self):
        model = self.stage.model
        chosen = (
            self._choose(model.commits[-2].objects().keys() - model.head.objects().keys()) or self._choose()
        )
        if chosen and _FINALIZER not in chosen[1].finalizers:
            key, live = chosen
            metadata = {"resourceVersion": live.version, "finalizers": [*live.finalizers, _FINALIZER]}
            self._chosen = chosen if await self._patch(key, {"metadata": metadata}) else None

    async def _strike_unprompted(self):
        if self._chosen:
            key, live = self._chosen
            if self.stage.invariants.live.get(key, live).is_going:
                self._struck(f"keyhaul has deleted {key}")
            elif await self._delete(key, live):
                self._struck(f"someone deletes {key}")

    async def lift(self):
        while self._chosen:
            key = self._chosen[0]
            live = await self.stage.apis[key[0]].request("GET", path_of(self.stage.name, key[1]))
            if not live:
                return
            others = [each for each in live["metadata"].get("finalizers", ()) if each != _FINALIZER]
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "finalizers": others}
            if await self._patch(key, {"metadata": metadata}):
                self.stage.note(f"  the finalizer lets {key} go")
                return


_KINDS = {
    "kill": Kill,
    "freeze": Freeze,
    "quoting refusal": QuotingRefusal,
    "cut watches": CutWatches,
    "broken file": BrokenFile,
    "outside edit": OutsideEdit,
    "stuck finalizer": StuckFinalizer,
    **{f"{service} outage": Outage for service in ("hub", "spoke", "git", "key", "chart")},
}
KINDS = tuple(_KINDS)


def strike_of(stage: Stage, fault: Fault) -> Strike:
    return _KINDS[fault.kind](stage, fault)
