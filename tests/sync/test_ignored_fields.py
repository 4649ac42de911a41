import pytest
import yaml

from keyhaul.apply.ignored_fields import rules_for, with_live_values
from keyhaul.build.field_paths import unsupported_jq
from keyhaul.model import IgnoredFields, Manifest, Mask, ObjectId, UnitPolicy
from keyhaul.tree.targets import Target
from tests.support.manifests import annotated, config_map, manifest, secret, workload
from tests.support.objects import Objects

REPLICAS = {
    "pointer": IgnoredFields("apps", "Deployment", json_pointers=("/spec/replicas",)),
    "jq": IgnoredFields("*", "*", jq_paths=(".spec.replicas",)),
    "manager": IgnoredFields(managers=("autoscaler",)),
}


def target(body, rule):
    body = {"metadata": {}, **body}
    found = Manifest(body, "x.yaml", 1, Mask())
    return Target(
        ObjectId("a.example.com", "Widget", "ns", "x"),
        "unit",
        found,
        body,
        "",
        UnitPolicy(ignored_fields=(rule,)),
    )


@pytest.mark.parametrize("rule", REPLICAS.values(), ids=REPLICAS)
def test_an_ignored_field_keeps_its_live_value_while_others_follow_git(cluster, relay, rule):
    objects = Objects(cluster)

    def write(replicas, value):
        return objects.write(workload("x", replicas=replicas, env={"A": value}), ignored_fields=(rule,))

    write(2, "1")
    assert cluster.get("deployments", "x")["spec"]["replicas"] == 2
    cluster.patch("deployments", "x", {"spec": {"replicas": 7}}, "autoscaler")
    relay.requests.clear()
    assert [write(2, "1"), write(3, "1"), write(3, "1")] == ["unchanged", "unchanged", "keep"]
    assert relay.writes() == []
    assert write(3, "2") == "configured"
    spec = cluster.get("deployments", "x")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["env"][0]["value"]) == (7, "2")
    assert objects.write(workload("x", replicas=3, env={"A": "2"})) == "configured"
    assert cluster.get("deployments", "x")["spec"]["replicas"] == 3


def test_a_value_that_changes_during_the_write_is_not_overwritten(cluster, relay):
    objects, rules, scales = Objects(cluster), (REPLICAS["pointer"],), [9]
    objects.write(workload("x", replicas=2), ignored_fields=rules)

    def scale(request):
        if request.is_write and scales:
            cluster.patch("deployments", "x", {"spec": {"replicas": scales.pop()}})

    relay.intercept = scale
    assert objects.write(workload("x", replicas=2, env={"A": "1"}), ignored_fields=rules) == "configured"
    assert cluster.get("deployments", "x")["spec"]["replicas"] == 9


def test_injected_ca_bundles_follow_their_webhooks_by_name(cluster):
    def configuration(**bundles):
        fixed = {
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }  # with no rules, it is never called
        webhooks = [
            {
                "name": f"{name}.example.com",
                "clientConfig": {"url": "https://127.0.0.1/", "caBundle": bundle},
                **fixed,
            }
            for name, bundle in bundles.items()
        ]
        return manifest(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            cluster.name,
            webhooks=webhooks,
        )

    objects, rules = Objects(cluster), (IgnoredFields(jq_paths=(".webhooks[]?.clientConfig.caBundle",)),)
    objects.write(configuration(a="Cg==", b="Cg=="), ignored_fields=rules)
    injected = yaml.safe_load(configuration(a="YQ==", b="Yg=="))
    cluster.patch("validatingwebhookconfigurations", cluster.name, injected, "injector")
    assert objects.write(configuration(a="Cg==", b="Cg=="), ignored_fields=rules) == "unchanged"
    assert objects.write(configuration(new="Cg==", b="Cg==", a="Cg=="), ignored_fields=rules) == "configured"
    live = cluster.get("validatingwebhookconfigurations", cluster.name)["webhooks"]
    assert [each["clientConfig"].get("caBundle") for each in live] == [None, "Yg==", "YQ=="]


@pytest.mark.parametrize("pointer", ["/data/password", "/stringData/password"])
def test_a_generated_password_survives_a_new_render(cluster, pointer):
    objects, rules = Objects(cluster), (IgnoredFields(json_pointers=(pointer,)),)
    objects.write(secret("x", password="first", user="a"), ignored_fields=rules)
    objects.write(secret("x", password="second", user="b"), ignored_fields=rules)
    objects.write(secret("x", user="c"), ignored_fields=rules)
    assert cluster.secret("x") == {"password": "first", "user": "c"}


@pytest.mark.parametrize("pointer", ["/metadata/annotations", "/metadata"])
def test_adoption_keeps_ignored_fields_but_not_the_old_mark(cluster, pointer):
    old = config_map(
        "x", annotated("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:a/x"), kept="1", gone="1"
    )
    cluster.kubectl("apply", "--server-side", "--field-manager=argocd-controller", "-f", "-", stdin=old)
    objects, rules = Objects(cluster), (IgnoredFields(json_pointers=("/data/kept", pointer)),)
    assert objects.write(config_map("x"), adopt=True, ignored_fields=rules) == "configured"
    live = cluster.get("configmaps", "x")
    assert (live["data"], list(live["metadata"]["annotations"])) == ({"kept": "1"}, ["keyhaul.dev/sync"])
    assert objects.write(config_map("x"), ignored_fields=rules) == "keep"


@pytest.mark.parametrize(
    ("expression", "action"),
    [('.data | with_entries(select(.key | test("a")))', "configured"), ("..|.a?", "unchanged")],
)
def test_an_unsupported_expression_is_named_and_errs_towards_not_writing(cluster, expression, action):
    objects, rules = Objects(cluster), (IgnoredFields(jq_paths=(expression,)),)
    objects.write(config_map("x", a="1"), ignored_fields=rules)
    assert objects.write(config_map("x", {"labels": {"new": "1"}}, a="2"), ignored_fields=rules) == action
    assert cluster.get("configmaps", "x")["data"] == {"a": "1"}
    assert [expression in each.message for each in objects.warnings] == [True]


TWO = "l: [{name: a, v: git}, {name: b, v: git}]", "l: [{name: b, v: B}, {name: a, v: A}]"
ONLY_A = "l: [{name: a, v: A}, {name: b, v: git}]"


@pytest.mark.parametrize(
    ("path", "git", "live", "sent"),
    [
        ("/l/0/v", *TWO, ONLY_A),
        (".l[-2].v", *TWO, ONLY_A),
        ('.l[] | select(.name == "a") | .v', *TWO, ONLY_A),
        ('.l[]? | select(.name != "b").v', *TWO, ONLY_A),
        ('.l[] | select(.name | startswith("a"))', *TWO, ONLY_A),
        ('.l[] | select(.name == "z" or (.name == "a" and has("v")))', *TWO, ONLY_A),
        ('.l[] | select(.name == "b" | not)', *TWO, ONLY_A),
        (
            '.l[] | select(.name == "i")',
            "l: [{name: a}]",
            "l: [{name: i}, {name: x}]",
            "l: [{name: i}, {name: a}]",
        ),
        ('.l[] | select(.name == "i")', "l: [{name: a}, {name: i}]", "l: [{name: a}]", "l: [{name: a}]"),
        (".l[].name", "l: [{name: a}]", "l: [{name: b}]", "l: [{name: b}]"),
        (".l[].v", "l: [{v: 1, w: 1}]", "l: [{w: 2}, {v: 3}]", "l: [{w: 1}]"),
        ("/m/a~1b~0", "m: {a/b~: 1}", "m: {a/b~: 2}", "m: {a/b~: 2}"),
        (
            '.m."a.b", .m["c"]',
            "m: {a.b: 1, c: 1, d: 1}",
            "m: {a.b: 2, c: 2, d: 2}",
            "m: {a.b: 2, c: 2, d: 1}",
        ),
        (".m | (.a, .b)", "m: {a: 1, c: 1}", "m: {b: 2}", "m: {b: 2, c: 1}"),
        (".m[]", "m: {a: 1}", "m: {b: 2}", "m: {b: 2}"),
        ("/m/0", "m: {'0': 1}", "m: {'0': 2}", "m: {'0': 2}"),
        ("/m/a/b", "n: 1", "m: {a: {c: 1}}", "n: 1"),
        ("/m/a", "{m: {a: 1}, n: 1}", "n: 2", "n: 1"),
        ("/m/a", "m: text", "m: {a: 1}", "m: text"),
        ("select(.k == 1) | .m", "{k: 2, m: 1}", "{k: 2, m: 2}", "{k: 2, m: 1}"),
    ],
)
def test_what_is_sent(path, git, live, sent):
    is_pointer = path.startswith("/")
    assert is_pointer or not unsupported_jq(path)
    rule = IgnoredFields(json_pointers=(path,)) if is_pointer else IgnoredFields(jq_paths=(path,))
    found = target(yaml.safe_load(git), rule)
    body = with_live_values(found, {"metadata": {}, **yaml.safe_load(live)})
    assert body | {"metadata": {}} == {"metadata": {}, **yaml.safe_load(sent)}
    assert found.body == {"metadata": {}, **yaml.safe_load(git)}


def test_a_managers_fields_are_found_in_keyed_lists():
    owned = {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:to": {}}}}
    ports = [{"port": 81, "protocol": "TCP", "to": "live"}, {"port": 80, "protocol": "TCP", "to": "live"}]
    live = {"metadata": {"managedFields": [{"manager": "m", "fieldsV1": owned}]}, "ports": ports}
    found = target(
        {"ports": [{"port": port, "to": "git"} for port in (80, 81)]}, IgnoredFields(managers=("m",))
    )
    assert [each["to"] for each in with_live_values(found, live)["ports"]] == ["live", "git"]


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "..",
        ".a[1:2]",
        ".a // .b",
        ".a | keys",
        '.a["',
        "select(",
        ".a[] | select(.b > 1)",
        "(" * 5000,
        "(" * 199,
        "|".join(["(.a,.b)"] * 20),
    ],
    ids=lambda text: text[:24],
)
def test_unsupported_expressions_are_recognised(expression):
    assert unsupported_jq(expression)


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        (("*.example.com", "W*"), True),
        (("*", "Widget", "ns", "x"), True),
        (("", "Widget"), False),
        (("apps", "*"), False),
        (("*", "Gadget"), False),
        (("*", "*", "other"), False),
        (("*", "*", "", "y"), False),
    ],
)
def test_selectors(selector, matches):
    assert bool(rules_for(target({}, IgnoredFields(*selector)))) == matches


def test_a_long_expression_with_an_open_quote_is_read_in_one_pass():
    assert unsupported_jq('."' + '\\"' * 1_000_000)
