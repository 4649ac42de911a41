"""Charts that are templated and not installed: an Application's, and a kustomization's helmCharts."""

import asyncio
import base64
import gzip
import json

import pytest

from keyhaul.engine.chart_reader import ChartReader
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.state.settings import SyncName, SyncSettings
from tests.support import kustomize
from tests.support.agent import brisk_agent
from tests.support.argo import synced_application
from tests.support.cluster import actions
from tests.support.forker import forked
from tests.support.manifests import config_map, crd, manifest, secret
from tests.support.trees import folders, kustomization, sync_tree

CHART = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
CANARY = "canary-of-the-cluster"
RBAC = "rbac.authorization.k8s.io"
OWN = 'lookup "v1" "Secret" .Release.Namespace "db"'


def holding(kind, name, metadata="", /, **actions):
    """A template, in which each value is an action."""
    entries = "".join(f"  {key}: {{{{ {action} | quote }}}}\n" for key, action in actions.items())
    field = "stringData" if kind == "Secret" else "data"
    return f"---\napiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n  {metadata}\n{field}:\n{entries}"


def seen(**actions):
    return holding("ConfigMap", "seen", **actions)


class Charted:
    """A repository with one chart, in one dialect."""

    def __init__(self, cluster, repo, dialect):
        self.cluster, self.repo, self.dialect = cluster, repo, dialect

    def write(self, template, values=None, beside="", **fields):
        cluster, repo = self.cluster, self.repo
        chart = {"Chart.yaml": CHART, "templates/all.yaml": template}
        if self.dialect == "application":
            root = synced_application(
                cluster, repo, source={"helm": {"valuesObject": values or {}, **fields}}
            )
            repo.write(kustomize.under("app", chart))
        else:
            root = kustomization("app")
            fields |= {
                "name": "app",
                "releaseName": "app",
                "namespace": cluster.name,
                "valuesFile": "values.yaml",
            }
            repo.write(kustomize.under("app/charts/app", chart))
            repo.write({"app/kustomization.yaml": kustomize.kustomization(helmCharts=[fields])})
            repo.write({"app/values.yaml": json.dumps(values or {"unused": 1})})
        repo.write(folders(root=root + beside))
        return self

    def sync(self, *options, status=0):
        return sync_tree(self.cluster, self.repo, "--prune", *options, status=status)

    def diff(self, status=0):
        return forked("diff", *self.cluster.sync_arguments(self.repo, "--path", "root")[1:], status=status)

    def seen(self):
        return self.cluster.get("configmaps", "seen")["data"]


@pytest.fixture(params=["application", "helmCharts"])
def app(request, cluster, repo):
    return Charted(cluster, repo, request.param)


def has(api):
    return f'.Capabilities.APIVersions.Has "{api}"'


def inventory(cluster):
    return json.loads(gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])))


@pytest.mark.parametrize("looks_up", ["1", f"len ({OWN})"], ids=["plain", "with lookup"])
def test_it_sees_the_cluster_unless_the_repository_says_otherwise(app, cluster, either_helm, looks_up):
    template = seen(
        version=".Capabilities.KubeVersion.Version",
        group=has("apps/v1"),
        kind=has("policy/v1/PodDisruptionBudget"),
        made_up=has("made.up/v1/Thing"),
        other=looks_up,
    )
    app.write(template).sync()
    version = cluster.request("GET", "/version")["gitVersion"].partition("+")[0].partition("-")[0]
    assert (
        app.seen().items()
        >= {"version": version, "group": "true", "kind": "true", "made_up": "false"}.items()
    )
    app.write(template, kubeVersion="1.29.1", apiVersions=["made.up/v1/Thing"]).sync()
    assert (
        app.seen().items()
        >= {"version": "v1.29.1", "group": "true", "kind": "false", "made_up": "true"}.items()
    )


def test_a_crd_of_the_same_sync_is_seen_by_its_end(app, cluster, relay):
    group = f"{cluster.name}.example.com"
    needs = f'{{{{ if not ({has(f"{group}/v1")}) }}}}{{{{ fail "no CRD" }}}}{{{{ end }}}}\n'
    result = app.write(needs + seen(kind=has(f"{group}/v1/Widget")), beside=crd(group)).sync()
    assert actions(result) == {f"widgets.{group}": "created", "seen": "created"}
    assert app.seen() == {"kind": "true"}
    relay.requests.clear()
    app.sync()
    assert relay.writes() == []


def test_a_chart_can_bring_a_kind_that_it_looks_up(app, cluster, either_helm):
    group = f"{cluster.name}.example.com"
    hook = holding("ConfigMap", "hook", "annotations: {helm.sh/hook: pre-install}", a="1")
    template = crd(group) + manifest(f"{group}/v1", "Widget", "w") + hook
    app.write(
        template
        + seen(count=f'(lookup "{group}/v1" "Widget" .Release.Namespace "").items | default list | len')
    )
    app.sync()
    assert (app.seen(), cluster.names()) == ({"count": "1"}, ["hook", "seen"])


def test_a_password_that_is_looked_up_stays(app, cluster, relay, either_helm):
    password = f'(dig "data" "password" "" ({OWN}) | b64dec | default (randAlphaNum 16))'
    app.write(
        holding("Secret", "db", password=password) + seen(colour=".Values.colour"), {"colour": "red"}
    ).sync()
    first = cluster.secret("db")
    relay.requests.clear()
    app.sync()
    assert relay.writes() == []
    app.write(
        holding("Secret", "db", password=password) + seen(colour=".Values.colour"), {"colour": "blue"}
    ).sync()
    assert (cluster.secret("db"), app.seen()) == (first, {"colour": "blue"})


def test_what_a_chart_makes_only_while_it_is_missing_is_not_pruned(app, cluster):
    once = f"{{{{ if not ({OWN}) }}}}\n" + holding("Secret", "db", password="randAlphaNum 16") + "{{ end }}\n"
    app.write(once + seen(a="1")).sync()
    first = cluster.get("secrets", "db")
    app.sync()
    assert cluster.get("secrets", "db") == first
    assert actions(app.write(seen(a=f"len ({OWN}) | min 1")).sync())["db"] == "pruned"


GENERATING = (
    "{{ $password := randAlphaNum 16 }}{{ $ca := genCA .Values.host 1 }}\n"
    + holding(
        "Secret",
        "db",
        password="$password",
        odd="randAscii 30",
        ca="$ca.Cert",
        key="$ca.Key",
        url='printf "db://u:%s@%s/%v" $password .Values.host (.Capabilities.APIVersions.Has .Values.api)',
    )
    + holding("Secret", "copy", password="$password")
    + holding("ConfigMap", "job-{{ randAlpha 8 | lower }}", at='now | date "15:04:05"')
    + holding("ConfigMap", "hook", "annotations: {helm.sh/hook: pre-install}", token="uuidv4")
)


def test_generated_values_stay_while_the_inputs_do(app, cluster, relay):
    group = f"{cluster.name}.example.com"
    values = {"host": "one", "api": f"{group}/v1"}
    app.write(GENERATING, values).sync()
    first, names = cluster.secret("db"), cluster.names()
    assert first["url"] == f"db://u:{first['password']}@one/false"
    assert first["password"] not in json.dumps(inventory(cluster))
    relay.requests.clear()
    app.sync()
    assert (relay.writes(), app.diff().json["objects"]) == ([], [])

    app.repo.write({"app/values-of-another-cluster.yaml": "a: 1\n"})
    app.write(GENERATING, values, beside=config_map("unrelated") + crd(group))
    cluster.request("DELETE", cluster.path("secrets", "copy"))
    app.sync()
    assert cluster.secret("db") == first | {"url": f"db://u:{first['password']}@one/true"}
    assert cluster.secret("copy") == {"password": first["password"]}
    assert cluster.names() == [*names, "unrelated"]

    app.write(GENERATING, values | {"host": "two"}, beside=crd(group)).sync()
    second = cluster.secret("db")
    assert second["ca"] != first["ca"]
    assert second["url"] == f"db://u:{cluster.secret('copy')['password']}@two/true"


def test_a_checksum_changes_only_with_the_secret_that_it_covers(app, cluster):
    cluster.kubectl("create", "-f", "-", stdin=config_map("given", host="one"))
    start = '{{ $host := (lookup "v1" "ConfigMap" .Release.Namespace "given").data.host }}\n'
    mark = "annotations: {checksum: '{{ print (randAlpha 16) $host | sha256sum }}'}"
    app.write(start + holding("Secret", "db", mark, password="randAlpha 16", host="$host"))

    def sync(**given):
        cluster.patch("configmaps", "given", {"data": given})
        app.sync()
        return cluster.secret("db"), cluster.get("secrets", "db")["metadata"]["annotations"]["checksum"]

    first = sync(other="1")
    assert sync(other="2") == first
    second = sync(host="two")
    assert (second[0], second[1] == first[1]) == (first[0] | {"host": "two"}, False)
    assert sync(other="3") == second


def test_an_inventory_with_no_generated_values_takes_the_live_ones(app, cluster, relay):
    template = GENERATING.replace("job-{{ randAlpha 8 | lower }}", "job")
    app.write(template, {"host": "one", "api": "v1"}).sync()
    older = {key: value for key, value in inventory(cluster).items() if key != "generated"}
    data = {"inventory": base64.b64encode(gzip.compress(json.dumps(older).encode())).decode()}
    cluster.request("PATCH", cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"), {"data": data})
    relay.requests.clear()
    assert app.diff().json["objects"] == []
    app.sync()
    assert [each.path for each in relay.writes() if "/namespaces/keyhaul/" not in each.path] == []


def test_one_chart_of_a_kustomization_changes_alone(cluster, repo):
    chart = {
        "Chart.yaml": CHART,
        "templates/all.yaml": holding(
            "Secret", "{{ .Release.Name }}", a="randAlpha (int (add 16 .Values.size))"
        ),
    }

    def sync(size):
        charts = [
            {"name": "app", "releaseName": "one", "valuesInline": {"size": size}},
            {"name": "app", "releaseName": "two"},
        ]
        repo.write(kustomize.under("charts/app", chart | {"values.yaml": "size: 0\n"}))
        cluster.sync(repo.write({"kustomization.yaml": kustomize.kustomization(helmCharts=charts)}))
        return cluster.secret("one"), cluster.secret("two")

    first, second = sync(1), sync(2)
    assert (first[0] == second[0], first[1] == second[1]) == (False, True)


def test_the_agent_follows_what_is_looked_up_and_keeps_passwords_over_a_restart(app, cluster):
    cluster.kubectl("create", "-f", "-", stdin=config_map("given", a="1"))
    given = '(lookup "v1" "ConfigMap" .Release.Namespace "given").data.a'
    app.write(holding("Secret", "db", password="randAlphaNum 16") + seen(a=given))
    passwords = []
    for value in ("2", "3"):
        with brisk_agent(cluster, app.repo.path, "--path", "root", "--sync-interval", "1s") as agent:
            agent.reaches(state="synced")
            passwords.append(cluster.secret("db"))
            cluster.patch("configmaps", "given", {"data": {"a": value}})
            agent.until(lambda value=value: app.seen() == {"a": value})
    assert passwords == [cluster.secret("db")] * 2


def test_what_is_made_of_a_secret_is_not_shown(app, cluster):
    cluster.kubectl("create", "-f", "-", stdin=secret("db", password=CANARY))
    value = f'(({OWN}).data.password | b64dec | upper | replace "-" "_")'
    made = CANARY.upper().replace("-", "_")
    app.write(seen(made=value, public='"in-clear"'))
    shown = app.diff(status=1).out
    assert ("in-clear" in shown, made in shown) == (True, False)
    app.sync()
    assert app.seen()["made"] == made
    cluster.patch("secrets", "db", {"stringData": {"password": "another"}})
    shown = app.diff(status=1).out
    assert ("made" in shown, made in shown, "ANOTHER" in shown) == (True, False, False)
    for condition in ("true", f'eq {value} "ANOTHER"'):
        failed = app.write(
            f'{{{{ if {condition} }}}}{{{{ fail (print "bad " {value}) }}}}{{{{ end }}}}'
        ).sync(status=1)
        assert "ANOTHER" not in failed.out + failed.err
        assert ("bad " if condition == "true" else "withheld") in failed.out


def test_keyhauls_own_namespace_is_closed(app, cluster):
    listed = '{{ range (lookup "v1" "Secret" "" "").items }}{{ if eq .metadata.namespace "keyhaul" }}'
    listed += '{{ fail "found" }}{{ end }}{{ end }}\n'
    app.write(seen(a="1")).sync()
    app.write(listed + seen(a="2")).sync()
    failed = app.write(seen(a=f'lookup "v1" "Secret" "keyhaul" "keyhaul-{cluster.name}"')).sync(status=1)
    assert "keyhaul's own namespace" in failed.json["errors"][0]["message"]


def test_a_lookup_stays_in_the_allowed_namespaces(cluster):
    settings = SyncSettings(SyncName(), allowed_namespaces=frozenset([cluster.name]))
    cluster.kubectl("create", "-f", "-", stdin=config_map("inside"))
    paths = [
        "/api/v1/namespaces/default/services/kubernetes",
        "/api/v1/namespaces/default",
        "/api/v1/configmaps",
    ]

    async def ask():
        async with connect(load_config(cluster.kubeconfig)) as client:
            reader = ChartReader(client, asyncio.get_running_loop(), settings)
            return await asyncio.to_thread(reader.replies, (), paths)

    service, namespace, every = asyncio.run(ask())
    assert (service.status, namespace.status) == (403, 403)
    assert [each["metadata"]["name"] for each in every.body["items"]] == ["inside"]


def test_a_lookup_has_the_rights_of_the_tenant(cluster, repo):
    cluster.kubectl("create", "-f", "-", stdin=secret("db", password=CANARY))
    app = Charted(cluster, repo, "helmCharts").write(seen(found=f"len ({OWN}) | min 1"))

    def sync(*resources, status=0):
        rules = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}]
        subjects = [{"kind": "ServiceAccount", "name": "team", "namespace": cluster.name}]
        role = {"apiGroup": RBAC, "kind": "Role", "name": "team"}
        rights = manifest(f"{RBAC}/v1", "Role", "team", rules=rules)
        rights += manifest(f"{RBAC}/v1", "RoleBinding", "team", roleRef=role, subjects=subjects)
        repo.write(folders(root=rights + kustomization("app", serviceAccountName="team")))
        return app.sync(status=status)

    assert (
        f"{cluster.name}/team may not get secrets"
        in sync("configmaps", status=1).json["errors"][0]["message"]
    )
    sync("configmaps", "secrets")
    assert app.seen() == {"found": "1"}


def test_explain_sees_the_cluster_and_does_without_one(cluster, repo):
    template = f"{{{{ if {has('policy/v1/PodDisruptionBudget')} }}}}\n{seen(a='1')}{{{{ end }}}}"
    Charted(cluster, repo, "application").write(template)

    def objects(*options):
        arguments = ("app/templates/all.yaml", "--in", repo.path, "--path", "root", "-o", "json", *options)
        return [each["name"] for each in forked("explain", *map(str, arguments)).json["objects"]]

    assert (objects("--kubeconfig", cluster.kubeconfig), objects()) == (["seen"], [])


def test_a_chart_that_needs_none_of_this_is_templated_once(app, relay, helm_calls):
    app.write("# no lookup or randAlpha here\n" + seen(a="1")).sync()
    assert sum(line.startswith("template") for line in helm_calls.read_text().splitlines()) == 1
    assert "/version" not in [each.path for each in relay.requests]
