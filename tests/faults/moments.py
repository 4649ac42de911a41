"""Picks the request to the API server at which a fault strikes."""

import http.client
import threading
from contextlib import contextmanager

from tests.faults.history import APPLIED, PRUNED
from tests.support.cluster import eventually
from tests.support.stand_in import RESET

WRITES = ("apply", "prune", "helm", "inventory")
_HELM_WRITES = 6  # the new record, two objects, a deletion, and the state of both records


def _target(request):
    return request.method, request.path.partition("?")[0]


class Moment:
    """The seeded request of a stage, and up to `times - 1` repeats of it. Make it before the trial begins."""

    def __init__(self, trial, stage, times=1):
        self._trial, self._stage, self._times = trial, stage, times
        self._name = trial.random.choice(PRUNED if stage == "prune" else APPLIED)
        self._skip = trial.random.randrange({"helm": _HELM_WRITES, "inventory": 2, "read": 6}.get(stage, 1))
        self._struck = None
        self._lock = threading.Lock()
        self._under_way = []
        trial.with_release |= stage.startswith("helm")

    def _is_of_stage(self, request):
        method, path = _target(request)
        is_helms = request.headers.get("User-Agent", "").startswith("Helm")
        return {
            "apply": method == "PATCH" and request.is_write and path.endswith(f"/{self._name}"),
            "prune": method == "DELETE" and path.endswith(f"/{self._name}"),
            "helm": is_helms and request.is_write,
            "helm-deletion": is_helms and method == "DELETE",
            "inventory": request.is_write and "/namespaces/keyhaul/secrets" in path,
            "lease": request.is_write and "/leases" in path,
            "read": method == "GET",
        }[self._stage]

    def _is_now(self, request):
        with self._lock:
            if not self._struck and self._is_of_stage(request):
                self._skip -= 1
                self._struck = _target(request) if self._skip < 0 else None
            if self._struck != _target(request) or not self._times:
                return False
            self._times -= 1
            return True

    def _forward(self, request):
        try:
            return self._trial.relay.forward(request)
        except (OSError, http.client.HTTPException):  # the API server is down
            return RESET

    @contextmanager
    def striking(self, fault, *, after):
        """`fault()` gives the answer, or None for the server's. With `after`, the server acts first."""

        def intercept(request):
            self._under_way.append(request)
            try:
                if not self._is_now(request):
                    return self._forward(request)
                self._trial.note(f"struck {'after' if after else 'before'} {request.method} {request.path}")
                answer = self._forward(request) if after else None
                return fault() or answer or self._forward(request)
            finally:
                self._under_way.pop()

        self._trial.relay.intercept = intercept
        yield
        eventually(lambda: not self._under_way)
        self._trial.relay.intercept = lambda _: None
        assert self._struck, f"the sync never reached its {self._stage} request"
