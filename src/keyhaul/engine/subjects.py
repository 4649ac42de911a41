"""The objects whose health takes a look: what is known of each, and when it is to be read again."""

from collections.abc import Hashable
from dataclasses import dataclass

from keyhaul.dialects.kinds import APPLICATION
from keyhaul.engine.queue import Backoff
from keyhaul.health.argo import argo_judges
from keyhaul.health.expressions import rule_for
from keyhaul.health.finding import GONE, Finding, standing_judge
from keyhaul.health.readiness import Unready, unready
from keyhaul.health.scripts import ScriptJudge, Scrub
from keyhaul.health.wait import Watch, watches_of
from keyhaul.kube.watch import Subscription
from keyhaul.model import CRD, HealthRule, Object, ObjectId
from keyhaul.state.report import Health
from keyhaul.tree.graph import Node
from keyhaul.tree.tree import Tree

NEVER = float("inf")
_BUSY = Backoff(0.25, 30)
_RETRY = Backoff(2, 300)
_FOLLOW_UPS = (5, 25, 105, 345)
"""Seconds after a new finding. No watch tells of an Event, or of how long a probe has failed."""


@dataclass(eq=False, repr=False)
class Subject:
    unit: str
    watch: Watch
    finding: Finding | None = None
    stamp: Hashable = None
    """What keyhaul had applied when it looked."""
    applied: str = ""
    """The resourceVersion that the inventory had then."""
    version: str | None = None
    """The one that was read. It is empty for a missing object, and None if the read failed."""
    heard: str | None = None
    is_poked: bool = False
    """One of its pods has changed."""
    subscription: Subscription | None = None
    looked_at: float = -NEVER
    _found_at: float = 0
    _looks: int = 0
    _fruitless: int = 0

    def is_about(self, stamp: Hashable, applied: str) -> bool:
        """Whether its finding is of what keyhaul has last applied."""
        if self.finding is None or self.stamp != stamp:
            return False
        return self.applied == applied or _has_seen(self.version, applied)

    @property
    def has_news(self) -> bool:
        if self.version is None:
            return False
        if is_for_presence(self.watch):  # a Lease changes all the time
            return self.heard is not None and bool(self.heard) != bool(self.version)
        return self.is_poked or (self.heard is not None and not _has_seen(self.version, self.heard))

    @property
    def due_at(self) -> float:
        """On the event loop's clock. The longer it keeps changing, the less often it is read."""
        if self.version is None:
            return self.looked_at + _RETRY.after(self._fruitless + 1)
        if self.has_news:
            return self.looked_at + _BUSY.after(self._looks)
        is_open = self.finding and self.finding.has_pods and self.finding.health is not Health.UNHEALTHY
        times = (self._found_at + each for each in _FOLLOW_UPS if is_open)
        return next((each for each in times if each > self.looked_at), NEVER)

    def note(self, finding: Finding, stamp: Hashable, applied: str, version: str | None, now: float) -> None:
        is_calm = stamp != self.stamp or now - self.looked_at > 2 * _BUSY.after(self._looks + 1)
        self._looks = 1 if is_calm else self._looks + 1
        self._fruitless = self._fruitless + 1 if (finding, stamp) == (self.finding, self.stamp) else 0
        self.finding, self.stamp, self.applied, self.version = finding, stamp, applied, version
        self.looked_at, self._found_at = now, self._found_at if self._fruitless else now


def _has_seen(read: str | None, other: str) -> bool:
    return read == other or bool(read and read.isdecimal() and other.isdecimal() and int(read) >= int(other))


def rule_of(watch: Watch) -> Hashable:
    return watch.rule or (watch.judge.script if isinstance(watch.judge, ScriptJudge) else None)


def watches_of_unit(tree: Tree, node: Node, scrub: Scrub) -> dict[ObjectId, Watch]:
    targets = tree.by_unit.get(node.name, ())
    is_argos = node.id and node.id.group == APPLICATION[0]
    judges = argo_judges(targets, "application", scrub) if is_argos else standing_judge
    return {
        each.id: each
        for each in watches_of(targets, judges)
        if each.id in tree.sent and (each.id.type != CRD or each.is_customized)
    }


def _is_there(_id: ObjectId, _live: Object) -> None:
    return None


def watch_for_presence(object_id: ObjectId) -> Watch:
    """For an object without readiness that nothing would make again."""
    return Watch(object_id, _is_there, None, Unready(GONE), lambda error: error)


def is_for_presence(watch: Watch) -> bool:
    return watch.judge is _is_there


def watch_without_manifest(
    object_id: ObjectId, rules: tuple[HealthRule, ...] = (), *, expires: bool = False
) -> Watch | None:
    judge, rule = standing_judge(object_id), rule_for(object_id, rules) if rules else None
    if not (judge or rule):
        return None
    return Watch(object_id, judge or unready, rule, None if expires else Unready(GONE), lambda error: error)
