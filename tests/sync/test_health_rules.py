import pytest

from keyhaul.errors import InputError
from keyhaul.health.expressions import rule_for, unready_by_rule
from keyhaul.health.wait import wait_for_checks, wait_until_ready
from keyhaul.model import CRD, HealthRule, ObjectId
from tests.support.cluster import actions, eventually
from tests.support.manifests import config_map, crd, manifest, widget, workload
from tests.support.objects import Objects

LIVE = {
    "metadata": {"generation": 2},
    "data": {"password": "hunter2"},
    "status": {"phase": "Up", "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 2}]},
}
BY_DATA = HealthRule("", "ConfigMap", "data.state == 'up'", failed="data.state == 'down'")


def judge(current, in_progress="", failed="", live=LIVE):
    return unready_by_rule(HealthRule("g", "K", current, in_progress, failed), live)


@pytest.mark.parametrize(
    "expression",
    [
        "status.conditions.filter(e, e.type == 'Ready').all(e, e.observedGeneration == metadata.generation)",
        "status.conditions.exists(e, e.type == 'Ready' && e.status == 'True')",
        "has(status.phase) && !has(status.other)",
        "status.?other.?deep.orValue('x') == 'x'",
        "status.phase.lowerAscii() in ['up']\r\n",
        "status.missing || true",
    ],
)
def test_real_expressions(expression):
    assert judge(expression) is None
    assert judge(f"!({expression})").reason.endswith("is false")


def test_the_order_is_in_progress_failed_current():
    assert [judge("true", "true", "true").final, judge("true", "false", "true").final] == [False, True]
    assert judge("true", "false", "false") is None


def test_only_a_numeric_observed_generation_is_compared():
    assert (
        "has not seen"
        in judge("true", failed="true", live=LIVE | {"status": {"observedGeneration": 1}}).reason
    )
    assert judge("true", live=LIVE | {"status": {"observedGeneration": "abc"}}) is None


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("status.missing", '"missing"'),
        ("spec.ready", '"spec"'),
        ("data.password", "neither true nor false"),
        ("timestamp(data.password) > timestamp(0)", "cannot be evaluated"),
        ("status[data.password]", "cannot be evaluated"),
        ("[1,2,3,4,5,6,7,8,9].all(a, " * 9 + "true" + ")" * 9, "cannot be evaluated"),
    ],
)
def test_an_evaluation_error_means_not_yet_and_quotes_no_value(expression, words):
    state = judge("true", failed=expression)
    assert not state.final
    assert words in state.reason
    assert "hunter2" not in state.reason


@pytest.mark.parametrize(
    ("current", "failed", "name"),
    [("true", "a b (", "failed"), ("(" * 999, "", "current"), (" ", "", "current")],
    ids=["syntax", "depth", "empty"],
)
def test_a_bad_expression_is_an_error_that_names_it(current, failed, name):
    with pytest.raises(InputError, match=f"`{name}` expression"):
        judge(current, "true", failed)


def test_a_kinds_rule_beats_its_groups():
    rules = [HealthRule("g", "K", "kind"), HealthRule("g", "", "group")]
    assert [rule_for(ObjectId("g", kind, "", "x"), rules).current for kind in "KL"] == ["kind", "group"]
    assert rule_for(ObjectId("h", "K", "", "x"), rules) is None


@pytest.mark.parametrize(
    ("text", "rule", "expected"),
    [
        (config_map("x", state="up"), BY_DATA, []),
        (
            config_map("x", state="down"),
            BY_DATA,
            ["failed: the `failed` expression of healthCheckExprs is true"],
        ),
        (
            config_map("x"),
            BY_DATA._replace(current="1 +"),
            ["the `current` expression of healthCheckExprs is not valid CEL"],
        ),
        (workload("x"), HealthRule("apps", "Deployment", "spec.replicas == 1"), []),
        (workload("x"), BY_DATA, ["not ready after 0 s: its controller has not seen this version yet"]),
    ],
    ids=["current", "failed", "invalid", "replaces the built-in rule", "other kind"],
)
def test_waiting_follows_the_units_rules(cluster, text, rule, expected):
    objects = Objects(cluster)
    objects.write(text)
    errors = objects.call(
        lambda c, d: wait_until_ready(c, d, [objects.target(d, text, health_rules=(rule,))], 0, None)
    )
    assert [(each.file, each.message) for each in errors] == [("x.yaml", message) for message in expected]


def test_a_check_waits_for_a_kind_and_an_object_that_do_not_exist_yet(cluster):
    group = f"{cluster.name}.example.com"
    ids = [ObjectId(group, "Widget", "ignored", "widget"), ObjectId(*CRD, "ignored", f"widgets.{group}")]

    def install():
        cluster.kubectl("apply", "-f", "-", stdin=crd(group, "Cluster"))
        eventually(lambda: cluster.request("GET", f"/apis/{group}/v1/widgets"))
        cluster.kubectl("apply", "-f", "-", stdin=widget(group))

    rules = [HealthRule(group, "Widget", "spec.size == 1")]
    assert Objects(cluster).call(lambda c, d: wait_for_checks(c, d, ids, rules, 60, None), install) == []


def test_checks_say_what_is_missing_and_scrub_it(cluster):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.kubectl(
        "apply", "-f", "-", stdin=manifest("v1", "PersistentVolumeClaim", "x", spec=spec) + workload("x")
    )
    stuck = {
        "type": "Progressing",
        "status": "False",
        "reason": "ProgressDeadlineExceeded",
        "message": "hunter2",
    }
    cluster.patch("deployments", "x/status", {"status": {"observedGeneration": 1, "conditions": [stuck]}})
    kinds = [
        ("", "Secret"),
        ("no.example.com", "Gadget"),
        ("", "PersistentVolumeClaim"),
        ("apps", "Deployment"),
    ]

    def check(client, discovery):
        client.transport.redactor.learn(lambda: ["hunter2"])
        return wait_for_checks(
            client, discovery, [ObjectId(*each, cluster.name, "x") for each in kinds], [], 0, None
        )

    assert list(map(str, Objects(cluster).call(check))) == [
        f"Secret/{cluster.name}/x: not ready after 0 s: it does not exist",
        f"Gadget/{cluster.name}/x: not ready after 0 s: the cluster does not serve its kind",
        f"PersistentVolumeClaim/{cluster.name}/x: not ready after 0 s: it is not bound",
        f"Deployment/{cluster.name}/x: failed: ProgressDeadlineExceeded: <masked>",
    ]


def test_a_kustomizations_expressions_and_force_reach_its_objects(cluster, repo):
    spec = {
        "path": "./app",
        "sourceRef": {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"},
        "targetNamespace": cluster.name,
        "wait": True,
        "force": True,
        "healthCheckExprs": [
            {"apiVersion": "v1", "kind": "ConfigMap", "current": BY_DATA.current, "failed": BY_DATA.failed}
        ],
    }
    repo.write({"root/x.yaml": manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "app", spec=spec)})

    def sync(state, **how):
        repo.write({"app/x.yaml": manifest("v1", "ConfigMap", "x", data={"state": state}, immutable=True)})
        return cluster.sync(repo, "--path", "root", **how)

    assert "the `failed` expression of healthCheckExprs is true" in sync("down", status=1).err
    assert actions(sync("up"))["x"] == "recreated"
