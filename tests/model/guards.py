"""Each function takes one real guard out of keyhaul before it starts, to show that the test can fail."""

import math


async def _nothing(*_arguments, **_options):
    return None


def _claims():
    """What has left a manifest is deleted with no look at what the charts claim."""
    from keyhaul.prune.rules import _Rules

    _Rules._passed_on = lambda *_: None
    _Rules._successor = lambda *_: None


def _unsettled_builds():
    """A deletion does not wait for a unit that has not rendered."""
    from keyhaul.tree.unseen import Unseen

    Unseen.unbuilt_claimant = _nothing


def _intent_first():
    """A unit writes before the inventory names what it is about to make."""
    from keyhaul.engine.records import Records

    Records.store_intents = _nothing


def _helm_guard():
    """helm deletes whatever its chart has dropped, although that may have moved."""
    from keyhaul.releases.guard import Guard

    Guard._judge_deletion = lambda *_: None


def _fence():
    """A process goes on writing when it has lost its Lease."""
    from keyhaul.kube.cluster import Cluster
    from keyhaul.state.lease import _Renewal

    Cluster.writable_until = property(lambda _: math.inf, lambda *_: None)
    _Renewal._lose = _Renewal._check_fence = lambda _: None


def _redactor():
    """A server's words are shown as they come."""
    from keyhaul.redact import Redactor

    Redactor.scrub = lambda _, text, *_arguments, **_options: text


GUARDS = {
    "claims": _claims,
    "unsettled-builds": _unsettled_builds,
    "intent-first": _intent_first,
    "helm-guard": _helm_guard,
    "fence": _fence,
    "redactor": _redactor,
}
