import base64
import json
import shutil

import pytest
import yaml

from keyhaul.build.context import RenderSettings
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.masking.shown import masked
from keyhaul.model import Hook, IgnoredFields
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.tree.whole import render_whole
from tests.support.argo import URL, application, follow_root, names_of, objects_of, unit_of, warnings_of
from tests.support.git_servers import ssh_server
from tests.support.helm import package, registry
from tests.support.manifests import config_map, manifest, secret, workload
from tests.support.rendering import rendered
from tests.support.repository import Repository
from tests.support.sops import CANARY
from tests.support.tools import call

CHART = {
    "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "app/values.yaml": "kept: 1\ndropped: 2\n",
    "app/crds/crd.yaml": manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd"),
    "app/templates/all.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n"
    "data:\n  namespace: {{ .Release.Namespace }}\n  values: {{ toJson .Values | quote }}\n",
}
KUSTOMIZATION = {"app/kustomization.yaml": "resources: [a.yaml]\n", "app/a.yaml": workload("web")}
ELSEWHERE = "https://git.invalid/team/other.git"


def values_of(result):
    return json.loads(objects_of(result)[-1]["data"]["values"])


def error_of(result):
    (error,) = result.errors
    return str(error)


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ({}, "a b"),
        ({"recurse": True}, "a b c"),
        ({"recurse": True, "include": "*.yaml"}, "a c"),
        ({"recurse": True, "exclude": "{sub/*,[a].yaml}"}, "b"),
    ],
)
def test_directory(repo, directory, expected):
    files = {
        "app/a.yaml": config_map("a"),
        "app/b.json": json.dumps(yaml.safe_load(config_map("b"))),
        "app/sub/c.yaml": config_map("c"),
        "app/marked.yaml": "# +argocd:skip-file-rendering\n" + config_map("marked"),
        "app/template.yaml": "{{ if }}: [",
    }
    result = follow_root(repo.write(files), application(source={"directory": directory}))
    assert names_of(result) == expected.split()
    unit = unit_of(result)
    seen = {each.file for each in [*unit.manifests, *unit.skipped]}
    assert all(name in seen or name.rpartition("/")[0] in seen for name in files)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({}, ["web"]),
        ({"directory": {"recurse": False}}, ["web"]),
        ({"helm": {"releaseName": "x", "skipCrds": True}}, ["x"]),
    ],
)
def test_a_kustomization_comes_before_a_chart_unless_a_tool_is_named(repo, source, expected):
    assert names_of(follow_root(repo.write(CHART | KUSTOMIZATION), application(source=source))) == expected


def test_override_files_apply_in_order_and_cannot_move_the_source(repo):
    overrides = {
        "app/.argocd-source.yaml": "path: root\nkustomize: {namePrefix: all-, nameSuffix: -all}\n",
        "app/.argocd-source-app.yaml": "kustomize: {nameSuffix: -own}\n",
    }
    result = follow_root(repo.write(KUSTOMIZATION | overrides), application())
    assert names_of(result) == ["all-web-own"]


@pytest.mark.parametrize(
    ("options", "edits"),
    [
        (
            {"namePrefix": "a-", "nameSuffix": "-z", "namespace": "ns", "components": ["../part"]},
            ["set nameprefix a-", "set namesuffix -- -z", "set namespace ns", "add component ../part"],
        ),
        (
            {"replicas": [{"name": "web", "count": "3"}], "commonLabels": {"a": "$ARGOCD_APP_NAME"}},
            ["set replicas web=3", "add label a:app"],
        ),
        (
            {"commonLabels": {"a": "b"}, "labelWithoutSelector": True, "labelIncludeTemplates": True},
            ["add label --without-selector --include-templates a:b"],
        ),
        (
            {"commonAnnotations": {"a": "$B"}, "components": ["gone"], "ignoreMissingComponents": True},
            ["add annotation a:$B"],
        ),
        *(
            ({"images": [f"example.invalid/image{rest}"]}, [f"set image example.invalid/image{rest}"])
            for rest in (
                ":2",
                "@sha256:ab",
                "=host:5000/new",
                "=host:5000/new:3",
                "=*:4",
                "=new:*",
                "=n:1@sha256:ab",
            )
        ),
    ],
)
def test_kustomize_options_equal_kustomize_edit(repo, tmp_path, options, edits):
    files = {
        "app/kustomization.yaml": "resources: [a.yaml]\n"
        "images: [{name: example.invalid/image, newName: old, newTag: '1'}]\n",
        "part/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
        "resources: [b.yaml]\n",
        "part/b.yaml": config_map("b"),
    }
    folder = shutil.copytree(repo.write(KUSTOMIZATION | files).path, tmp_path / "edited") / "app"
    for edit in edits:
        call("kustomize", "edit", *edit.split(), cwd=folder)
    expected = list(yaml.safe_load_all(call("kustomize", "build", folder)))
    assert objects_of(follow_root(repo, application(source={"kustomize": options}))) == expected


def test_kustomize_patches(repo):
    patch = {"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/paused, value: true}"}
    result = follow_root(repo.write(KUSTOMIZATION), application(source={"kustomize": {"patches": [patch]}}))
    assert objects_of(result)[0]["spec"]["paused"] is True


def test_helm_options_equal_helm_template(repo):
    files = {"app/one.yaml": "a: 1\nb: 1\nc: 1\n", "top.yaml": "b: 2\nc: 2\n", "app/text": "x,y\n"}
    repo.write(CHART | files | {"inline.yaml": "c: 3\nd: 3\ndropped: null\n"})
    plain = {"d": "4", "e.f[1]": "true", "g": "x,y", "h": "{1,z}", "i": "'q'", r"j\.k": "", "l": "007"}
    parameters = [{"name": name, "value": value} for name, value in plain.items()]
    parameters += [
        {"name": "m", "value": "5", "forceString": True},
        {"name": "o", "value": "{1,2}", "forceString": True},
        {"name": "p", "value": "${ARGOCD_APP_NAME}$NONE-$$-$ARGOCD_APP_NAMESPACE"},
    ]
    helm = {
        "valueFiles": ["one.yaml", "/top.yaml", "gone.yaml"],
        "ignoreMissingValueFiles": True,
        "values": "superseded: true",
        "valuesObject": {"c": 3, "d": 3, "dropped": None},
        "parameters": parameters,
        "fileParameters": [{"name": "q", "path": "text"}],
    }
    flags = [f"--set={name}={value}" for name, value in (plain | {"g": r"x\,y", "p": "app-$-shop"}).items()]
    flags += ["--set-string=m=5,o={1,2}", "--set-file=q=app/text", "--include-crds", "--namespace=shop"]
    flags += ["--values=app/one.yaml,top.yaml,inline.yaml"]
    expected = filter(
        None, yaml.safe_load_all(call("helm", "template", "app", "./app", *flags, cwd=repo.path))
    )
    root = application(source={"helm": helm}, metadata={"annotations": {"keyhaul.dev/as-altered": "p"}})
    assert objects_of(follow_root(repo, root)) == list(expected)


@pytest.mark.parametrize(
    ("entries", "winner"),
    [
        (["../env/**/*.yaml"], "deep/b"),
        (["/env/z.yaml", "../env/*.yaml"], "a"),
        (["../env/z*", "../env/*.yaml"], "a"),
        (["../env/a.yaml", "../env/z.yaml", "../env/a*"], "z"),
    ],
    ids=[
        "folders come last",
        "a named file keeps its place",
        "a file counts once",
        "nothing is left to match",
    ],
)
def test_the_order_of_globbed_values_files(repo, entries, winner):
    repo.write(CHART | {f"env/{name}.yaml": f"by: {name}\n" for name in ("a", "deep/b", "z")})
    assert values_of(follow_root(repo, application(source={"helm": {"valueFiles": entries}})))["by"] == winner


@pytest.mark.parametrize(
    "prefix",
    ["", "secrets://", "secrets+age-import:///keys/key.txt?", "secrets+gpg-import-kubernetes://a/b#key.asc?"],
)
def test_encrypted_values_files(repo, age_key, prefix):
    repo.write(CHART | {"app/secrets.yaml": age_key.encrypt(f"password: {CANARY}\n")})
    helm = {"valueFiles": [f"{prefix}secrets.yaml", "secrets://?absent.yaml"]}
    result = follow_root(repo, application(source={"helm": helm}), key=age_key)
    assert values_of(result)["password"] == CANARY
    assert CANARY not in str(list(map(masked, result.manifests)))


def test_the_repository_cannot_choose_a_key_file(repo, age_key):
    repo.write(CHART | {"app/secrets.yaml": age_key.encrypt("password: x\n")})
    helm = {"valueFiles": [f"secrets+age-import://{age_key.file}?secrets.yaml"]}
    assert "no key opens" in error_of(follow_root(repo, application(source={"helm": helm})))


@pytest.mark.parametrize(
    "helm", [{"values": f"a: {CANARY}\n"}, {"parameters": [{"name": "a", "value": f"{CANARY}$GONE"}]}]
)
def test_secrets_of_the_application_stay_masked(repo, age_key, helm):
    root = application(source={"helm": helm}, metadata={"annotations": {"keyhaul.dev/as-altered": "a"}})
    root = age_key.encrypt(root, "a.yaml", "--encrypted-regex", "^values?$")
    result = follow_root(repo.write(CHART), root, key=age_key)
    assert values_of(result)["a"] == CANARY
    assert CANARY not in str(list(map(masked, result.manifests)))


@pytest.mark.parametrize("secret_type", ["repository", "repo-creds"])
def test_a_private_chart_with_values_from_a_ref_and_a_secret_from_another_unit(repo, web, secret_type):
    package(web.files.path, "1.0.0", {"big.yaml": "size: big\n"})
    call("helm", "repo", "index", web.files.path)
    web.login = "Basic " + base64.b64encode(b"user:word").decode()
    labels = {"namespace": "argocd", "labels": {"argocd.argoproj.io/secret-type": secret_type}}
    login = secret("login", labels, url=web.url, username="user", password="word")
    repo.write({"env/values.yaml": "colour: blue\n", "logins/login.yaml": login})
    helm = {"valueFiles": ["big.yaml", "$config/env/values.yaml"]}
    sources = [
        {"repoURL": web.url, "chart": "app", "targetRevision": "1.*", "helm": helm},
        {"repoURL": URL, "ref": "config"},
    ]
    result = follow_root(repo, application(sources=sources) + application("logins", {"path": "logins"}))
    values = json.loads(objects_of(result)[0]["stringData"]["values"])
    assert (values["size"], values["colour"]) == ("big", "blue")


def test_credentials_go_only_to_their_own_host(repo, web):
    labels = {"labels": {"argocd.argoproj.io/secret-type": "repo-creds"}}
    login = secret("login", labels, url="http://127.0.0", username="user", password="word")
    follow_root(repo, login + application(sources=[{"repoURL": web.url, "chart": "app"}]))
    assert web.authorizations == {None}


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://a.invalid/charts", True),
        ("https://a.invalid:8443", True),
        ("https://a.invalid.b.invalid", False),
        ("https://a.invalid@b.invalid", False),
        ("https://a.invalid.b.invalid#@a.invalid", False),
        ("https://a.invalid.b.invalid?@a.invalid/charts", False),
    ],
)
def test_no_spelling_of_an_address_takes_credentials_to_another_host(repo, url, is_sent):
    labels = {"labels": {"argocd.argoproj.io/secret-type": "repo-creds"}}
    result = rendered(
        repo.write({"a.yaml": secret("login", labels, url="https://a.invalid", password="word")})
    )
    repositories = Repositories(result.context, Lookup(result.manifests, "default", result.redactor))
    assert bool(repositories.charts(url).login) is is_sent


def test_charts_in_a_registry(repo, tmp_path):
    with registry(tmp_path) as host:
        call("helm", "push", package(tmp_path, "1.2.0"), f"oci://{host}/charts", "--plain-http")
        labels = {"labels": {"argocd.argoproj.io/secret-type": "repo-creds"}}
        root = secret("login", labels, url=host, insecureOCIForceHttp="true")
        root += application(sources=[{"repoURL": f"{host}/charts", "chart": "app", "targetRevision": "1.*"}])
        whole = {"repoURL": f"oci://{host}/charts/app", "path": ".", "targetRevision": "1.2.0"}
        result = follow_root(repo, root + application("whole", sources=[whole]))
    assert [objects_of(result, name)[1]["data"]["version"] for name in ("app", "whole")] == ["1.2.0"] * 2


def test_the_last_source_wins_and_may_be_another_repository(repo, tmp_path):
    other = Repository(tmp_path / "other").write(
        {"x/a.yaml": config_map("a", {"namespace": "shop"}, by="other")}
    )
    repo.write({"app/a.yaml": config_map("a", by="first")})
    sources = [{"repoURL": URL, "path": "app"}, {"repoURL": ELSEWHERE, "path": "x"}]
    result = follow_root(repo, application(sources=sources), local_sources={ELSEWHERE: other.path})
    assert [body["data"] for body in objects_of(result)] == [{"by": "other"}]
    assert unit_of(result).manifests[0].file.endswith("//x/a.yaml")


def test_an_app_of_apps_that_includes_itself(repo):
    root = application("root", {"path": "root"}) + application() + config_map("beside")
    result = follow_root(repo.write({"app/a.yaml": config_map("a")}), root)
    assert (names_of(result, "root"), names_of(result)) == (["root", "app", "beside"], ["a"])
    assert len(result.manifests) == 4


def test_the_policy_is_set_even_when_the_build_fails(repo):
    sync = {
        "automated": {"prune": True},
        "syncOptions": ["CreateNamespace=true"],
        "managedNamespaceMetadata": {"labels": {"a": "b"}},
    }
    ignored = [{"group": "*", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]}]
    metadata = {"finalizers": ["resources-finalizer.argocd.argoproj.io/background"]}
    result = follow_root(repo, application(metadata=metadata, syncPolicy=sync, ignoreDifferences=ignored))
    policy = unit_of(result).policy
    assert "app is not a folder" in error_of(result)
    assert (policy.prunes, policy.prunes_when_removed, policy.namespace) == (True, True, "shop")
    assert policy.namespace_to_create["metadata"] == {"name": "shop", "labels": {"a": "b"}}
    assert policy.ignored_fields == (IgnoredFields(kind="Deployment", json_pointers=("/spec/replicas",)),)


@pytest.mark.parametrize(
    "sync",
    [
        {},
        {"automated": {}},
        {"automated": {"prune": True, "enabled": False}},
        {"automated": {"prune": True}, "syncOptions": ["Prune=confirm"]},
    ],
)
def test_nothing_is_deleted_unless_asked(repo, sync):
    policy = unit_of(follow_root(repo.write(KUSTOMIZATION), application(syncPolicy=sync))).policy
    assert (policy.paused, policy.prunes, policy.prunes_when_removed) == (None, False, False)


def test_skip_reconcile_pauses(repo):
    root = application(metadata={"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}})
    assert "skip-reconcile" in unit_of(follow_root(repo.write(KUSTOMIZATION), root)).policy.paused


def test_waves_and_hooks(repo):
    argo, helm = "argocd.argoproj.io/", "helm.sh/"
    first, after = ("BeforeHookCreation",), ("HookSucceeded",)
    cases = [
        ({f"{argo}sync-wave": "-2", f"{helm}hook-weight": "5"}, (-2, None, False)),
        ({f"{helm}hook": "crd-install", f"{helm}hook-weight": "5"}, (5, None, False)),
        ({f"{argo}hook": "PreSync, PostSync"}, (0, Hook(("PreSync", "PostSync"), first), False)),
        ({f"{argo}hook": "Sync", f"{helm}hook": "pre-install"}, (0, Hook(("Sync",), first), False)),
        (
            {f"{helm}hook": "post-install,post-upgrade", f"{helm}hook-delete-policy": "hook-succeeded"},
            (0, Hook(("PostSync",), after), False),
        ),
        *(({f"{argo}hook": each}, (0, None, True)) for each in ("Skip", "PreDelete", "PostDelete")),
        *(({f"{helm}hook": each}, (0, None, True)) for each in ("test", "pre-rollback", "post-delete")),
    ]
    text = "".join(config_map(f"map-{index}", {"annotations": case[0]}) for index, case in enumerate(cases))
    result = follow_root(
        repo.write({"app/a.yaml": text.replace("name: map-2", "generateName: x")}), application()
    )
    found = [(each.wave, each.hook, bool(each.unsent)) for each in unit_of(result).manifests]
    assert found == [expected for _, expected in cases]


@pytest.mark.parametrize(
    ("files", "source", "expected"),
    [
        ({"app/a.yaml": config_map("a").replace("name", "generateName")}, {}, "only a hook"),
        ({"app/a.yaml": "kind: ["}, {}, "app/a.yaml"),
        (CHART, {"helm": {"skipCrds": True}, "directory": {"recurse": True}}, "both directory and helm"),
        (CHART, {"helm": {"valueFiles": ["gone.yaml"]}}, "gone.yaml does not exist"),
        (CHART, {"helm": {"valueFiles": ["../../x.yaml"]}}, "outside the repository"),
        (CHART, {"helm": {"valueFiles": ["$other/x.yaml"]}}, "no source has the ref"),
        (CHART, {"helm": {"releaseName": "--debug"}}, "the release's name"),
        (CHART, {"helm": {"valueFiles": "a.yaml"}}, "spec.source.helm.valueFiles"),
        (
            {"app/Chart.yaml": "name: app\ndependencies: [{name: a, repository: '@alias'}]\n"},
            {},
            "app/Chart.yaml: a dependency names the repository alias, and no Secret",
        ),
        (CHART, {"path": ""}, "needs a path"),
        (CHART, {"path": "", "ref": "values"}, "needs a path"),
        (CHART, {"chart": "app", "kustomize": {"namePrefix": "a-"}}, "both chart and kustomize"),
        (KUSTOMIZATION, {"kustomize": {"images": ["bare"]}}, "kustomize.images"),
        (KUSTOMIZATION, {"directory": {"include": "{a"}}, "not a valid glob"),
    ],
)
def test_bad_input(repo, files, source, expected):
    assert expected in error_of(follow_root(repo.write(files), application(source=source), offline=True))


def test_two_sources_cannot_have_one_ref(repo):
    root = application(sources=[{"repoURL": URL, "ref": "a"}, {"repoURL": ELSEWHERE, "ref": "a"}])
    assert "the same ref" in error_of(follow_root(repo, root))


def test_what_is_not_followed_is_named_and_paused(repo):
    result = follow_root(
        repo.write(KUSTOMIZATION), application(source={"plugin": {"name": "kustomize-envsubst"}})
    )
    assert (objects_of(result), bool(unit_of(result).policy.paused)) == ([], True)
    assert "spec.source.plugin" in warnings_of(result)


@pytest.mark.parametrize("destination", [{"server": "https://far.invalid"}, {"name": "far"}])
def test_an_application_for_another_cluster_gives_this_one_nothing(repo, destination):
    result = follow_root(repo.write(KUSTOMIZATION), application(destination=destination))
    assert (objects_of(result), [unit_of(result).runs_on]) == ([], list(destination.values()))


def test_a_cluster_secret_can_name_this_cluster(repo):
    labels = {"labels": {"argocd.argoproj.io/secret-type": "cluster"}}
    data = {"name": "home", "server": "https://kubernetes.default.svc"}
    root = manifest("v1", "Secret", "home", labels, stringData=data) + application(
        destination={"name": "home"}
    )
    assert names_of(follow_root(repo.write(KUSTOMIZATION), root)) == ["web"]


def test_plugins_that_keyhaul_stands_in_for(repo):
    own = {"name": "keyhaul", "parameters": [{"name": "values-files", "array": ["more.yaml"]}]}
    repo.write(CHART | {"app/more.yaml": "kept: 7\n"})
    assert values_of(follow_root(repo, application(source={"plugin": own})))["kept"] == 7
    repo.write(KUSTOMIZATION).remove("app/Chart.yaml")
    assert names_of(follow_root(repo, application(source={"plugin": {"name": "ksops"}}))) == ["web"]


def test_keyhauls_own_plugin_refuses_here_what_it_refuses_in_argo_cd(repo, age_key):
    repo.write(CHART | {"app/secrets.yaml": age_key.encrypt("password: x\n"), "code/a.jsonnet": "{}"})
    for path, expected in (("app", "has encrypted files"), ("code", "does not render Jsonnet")):
        root = application(source={"path": path, "plugin": {"name": "keyhaul"}})
        assert expected in error_of(follow_root(repo, root, key=age_key))


def test_an_application_that_argo_cd_would_skip_is_not_followed(repo):
    child = application("child", {"path": "child"}, {"annotations": {"argocd.argoproj.io/hook": "Skip"}})
    result = follow_root(repo.write({"app/a.yaml": child, "child/a.yaml": config_map("a")}), application())
    assert (objects_of(result, "child"), "Skip" in unit_of(result, "child").policy.paused) == ([], True)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, (True, False)),
        ({}, (False, False)),
        ({"enabled": False, "selfHeal": True}, (True, True)),
        ({"selfHeal": True}, (False, True)),
    ],
)
def test_automation_is_read_and_earns_no_warning(repo, spec, expected):
    result = follow_root(
        repo.write({"app/a.yaml": config_map("a")}), application(syncPolicy={"automated": spec})
    )
    policy = unit_of(result).policy
    assert ((bool(policy.manual), policy.self_heals), warnings_of(result)) == (expected, "")


def test_a_secret_address_is_in_no_file_name(repo, tmp_path, age_key):
    url, other = f"https://git.invalid/{CANARY}", Repository(tmp_path / "other")
    other.write({"app/a.yaml": config_map("a")})
    root = age_key.encrypt(application(source={"repoURL": url}), "a.yaml", "--encrypted-regex", "^repoURL$")
    (found,) = unit_of(follow_root(repo, root, key=age_key, local_sources={url: other.path})).manifests
    assert found.file == "<masked>//app/a.yaml"


def test_what_is_not_honoured_is_named(repo):
    repo.write({"app/a.yaml": config_map("a", {"annotations": {"argocd.argoproj.io/sync-options": "Odd=1"}})})
    sync = {"retry": {"limit": 2}, "syncOptions": ["Validate=false", "ServerSideApply=true", "Novel=true"]}
    result = follow_root(repo, application(source={"novel": 1}, syncPolicy=sync))
    assert warnings_of(result).endswith(
        "not honoured: the sync option Novel, spec.source.novel, the sync option Odd of ConfigMap/a"
    )


def test_a_private_git_repository_at_a_tag(repo, tmp_path, tmp_path_factory):
    other, state = Repository(tmp_path / "other").write(CHART), tmp_path_factory.mktemp("server")
    tagged = other.commit()
    other.git("tag", "v1")
    other.commit()
    with ssh_server(tmp_path, state) as server:
        url, labels = server.url("other"), {"labels": {"argocd.argoproj.io/secret-type": "repository"}}
        root = secret("login", labels, url=url, sshPrivateKey=(state / "client").read_text())
        root += config_map("argocd-ssh-known-hosts-cm", ssh_known_hosts=(state / "known_hosts").read_text())
        helm = {"parameters": [{"name": "commit", "value": "$ARGOCD_APP_REVISION"}]}
        root += application(source={"repoURL": url, "targetRevision": "v1", "helm": helm})
        assert values_of(follow_root(repo, root))["commit"] == tagged


def test_an_encrypted_values_file_at_a_url(repo, web, age_key):
    web.files.write({"values.yaml": age_key.encrypt(f"password: {CANARY}\n")})
    root = application(source={"helm": {"valueFiles": [f"{web.url}/values.yaml"]}})
    result = follow_root(repo.write(CHART), root, key=age_key)
    assert values_of(result)["password"] == CANARY
    assert CANARY not in str(list(map(masked, result.manifests)))


@pytest.mark.parametrize(
    ("written", "name"), [("develop", "newer"), ("refs/heads/develop", "newer"), ("prod", "older")]
)
def test_the_branch_that_is_synced_is_no_other_revision(repo, written, name):
    root = application(source={"targetRevision": written})
    follow_root(repo.write({"app/a.yaml": config_map("older")}), root, offline=True)
    repo.commit()
    repo.git("branch", "prod")
    repo.write({"app/a.yaml": config_map("newer")}).commit()
    repo.git("branch", "develop")
    snapshot = open_source(str(repo.path), "develop")
    result = render_whole(snapshot, Opener(Keyring.empty()), ["root"], RenderSettings(offline=True))
    assert (names_of(result), warnings_of(result)) == ([name], "")


def test_without_the_extension_filter_any_included_file_is_read(repo):
    repo.write({"app/a.yaml.sealed": config_map("a"), "app/b.yaml": config_map("b")})
    directory = {"include": "*.sealed", "disableExtensionFilter": True}
    assert names_of(follow_root(repo, application(source={"directory": directory}))) == ["a"]


@pytest.mark.parametrize(
    ("namespace", "has_account", "grants", "is_opened"),
    [
        ("*", False, (), True),
        ("*", True, (), False),
        ("shop", False, (), False),
        ("shop", False, ("shop",), True),
    ],
)
@pytest.mark.parametrize("is_project_late", [False, True])
def test_the_operators_key_stays_from_the_repository_of_a_confined_application(
    repo, tmp_path, age_key, namespace, has_account, grants, is_opened, is_project_late
):
    url, places = "https://git.invalid/team.git", {"server": "*", "namespace": namespace}
    other = Repository(tmp_path / "team").write(
        {"app/a.yaml": age_key.encrypt(secret("copied", password=CANARY))}
    )
    spec = {"sourceRepos": ["*"], "destinations": [places]}
    spec["destinationServiceAccounts"] = [places | {"defaultServiceAccount": "team"}] * has_account
    project = manifest("argoproj.io/v1alpha1", "AppProject", "team", {"namespace": "argocd"}, spec=spec)
    if is_project_late:
        repo.write({"projects/team.yaml": project})
        project = application("projects", source={"path": "projects"})
    root = application(source={"repoURL": url}, project="team") + project
    result = follow_root(repo, root, key=age_key, local_sources={url: other.path}, key_grants=grants)
    assert (bool(unit_of(result).manifests), bool(result.errors)) == (is_opened, not is_opened)
