"""What a Pod's status is taken to say, which of its words are shown, and when an object is read again."""

import pytest

from keyhaul.engine.subjects import NEVER, Subject, watch_without_manifest
from keyhaul.health.containers import PATIENCE_SECONDS, Cause, cause_in
from keyhaul.health.finding import HEALTHY, Finding
from keyhaul.health.words import Wording
from keyhaul.model import ObjectId
from keyhaul.redact import Redactor
from keyhaul.state.report import Health, timestamp
from tests.support.pods import crashing, running, waiting

WEB = ObjectId("apps", "Deployment", "shop", "web")
PLAIN = Wording(Redactor().scrub, WEB, None)
NO_KEY = "couldn't find key token in Secret shop/db"


def pod(status, part="container", **spec):
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(0)}
    return {
        "spec": {f"{part}s": [{"name": "main", "image": "app:2", **spec}]},
        "status": {"conditions": [unready], f"{part}Statuses": [{"name": "main", **status}]},
    }


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (crashing(3, message="its last words"), "is in a crash loop: it exited with code 3"),
        (
            {"state": {"terminated": {"exitCode": 3, "reason": "Error"}}, "restartCount": 4},
            "is in a crash loop: it exited with code 3",
        ),
        (crashing(137, "OOMKilled"), "is in a crash loop: it ran out of memory (OOMKilled, exit code 137)"),
        (
            {"state": {"terminated": {"exitCode": 128, "reason": "StartError"}}},
            "exited with code 128 (StartError)",
        ),
        (waiting("ErrImagePull", "not found"), "cannot pull the image app:2: not found"),
        (
            waiting("ImagePullBackOff", 'Back-off pulling image "app:2": ErrImagePull: not found'),
            "cannot pull the image app:2: not found",
        ),
        (waiting("ImagePullBackOff", 'Back-off pulling image "app:2"'), "cannot pull the image app:2"),
        (waiting("CreateContainerConfigError", NO_KEY), f"cannot start: {NO_KEY}"),
        (waiting("RunContainerError", "PASSWORD=x has a nul byte"), "cannot start (RunContainerError)"),
    ],
)
def test_a_container_says_why_it_is_not_ready(status, text):
    assert cause_in(pod(status), PLAIN, 0) == Cause(f"container main {text}")
    assert cause_in(pod(status, "initContainer"), PLAIN, 0) == Cause(f"init container main {text}")


def test_a_pod_that_is_starting_has_no_fault_until_its_time_is_up():
    assert cause_in(pod(waiting("ContainerCreating")), PLAIN, 0) is None
    probed, text = (
        pod(running(ready=False), readinessProbe={"exec": {}}),
        "container main fails its readiness probe",
    )
    assert cause_in(probed, PLAIN, 10) == Cause(text, is_fault=False)
    assert cause_in(probed, PLAIN, PATIENCE_SECONDS + 1) == Cause(text)


def test_a_pod_without_a_node_gives_the_schedulers_words():
    said = "0/3 nodes are available: 3 Insufficient cpu."
    unplaced = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
    found = cause_in({"status": {"conditions": [unplaced]}}, Wording(Redactor().scrub, WEB, set()), 0)
    assert found == Cause(f"it cannot be scheduled: {said}")


def test_where_a_secret_went_in_only_public_words_are_shown():
    shown = Wording(Redactor().scrub, WEB, {"db"})
    assert shown(NO_KEY) == "couldn't find key <masked> in Secret shop/db"
    assert shown("dial tcp: lookup hidden.example on 10.0.0.1:53: no such host") == (
        "dial tcp: lookup <masked> on <masked> no such host"
    )


def test_a_finding_counts_only_for_what_was_applied_when_it_was_made():
    subject = Subject("unit", watch_without_manifest(WEB))
    subject.note(HEALTHY, "digest", "10", "12", 0)
    assert [subject.is_about("digest", each) for each in ("10", "12", "13")] == [True, True, False]
    assert not subject.is_about("another", "10")


def test_pods_that_show_no_fault_are_looked_at_a_few_more_times_and_then_left_alone():
    subject, starting = (
        Subject("unit", watch_without_manifest(WEB)),
        Finding(Health.PROGRESSING, has_pods=True),
    )
    for now in range(5):  # their events use up none of those looks
        subject.note(starting, "digest", "1", "1", now)
    times = []
    while (now := subject.due_at) != NEVER:
        times.append(now)
        subject.note(starting, "digest", "1", "1", now)
    assert (len(times), times[-1] > PATIENCE_SECONDS) == (4, True)


def test_an_object_that_keeps_changing_is_read_less_and_less_often():
    subject, now, reads = Subject("unit", watch_without_manifest(WEB)), 0.0, 0
    while now < 600:
        reads += 1
        subject.note(HEALTHY, "digest", "1", str(reads), now)
        subject.heard = str(reads)
        assert subject.due_at == NEVER
        subject.heard = str(reads + 1)
        now = subject.due_at
    assert reads == 26
