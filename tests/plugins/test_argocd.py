"""The plugin, called with the commands of the shipped plugin.yaml and with Argo CD's environment."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from tests.support.command import keyhaul
from tests.support.git_servers import https_server
from tests.support.kustomize import CANARY, CHART, Hidden, kustomization, under, write_encrypted
from tests.support.manifests import config_map, manifest, secret

DEPLOY = Path(__file__).parents[2] / "deploy/argocd"
PLUGIN = yaml.safe_load((DEPLOY / "plugin.yaml").read_text())["spec"]
SECRET = Hidden(secret("db", password=CANARY))


@pytest.fixture
def argo(repo, age_key):
    def call(step, files, status=0, parameters=None, **env):
        (repo.path / "apps/shop").mkdir(parents=True, exist_ok=True)
        write_encrypted(repo, age_key, under("apps/shop", files))
        command = (
            PLUGIN["discover"]["find"]["command"] if step == "discover" else PLUGIN["generate"]["command"]
        )
        env |= {
            "ARGOCD_APP_NAME": "team_shop",
            "ARGOCD_APP_NAMESPACE": "destination",
            "ARGOCD_APP_SOURCE_PATH": "./apps/shop/",
        }
        env |= {
            "ARGOCD_APP_PARAMETERS": json.dumps(parameters),
            **({"KEYHAUL_KEYS": age_key.file} if step == "generate" else {}),
        }
        return keyhaul(*command[1:], cwd=repo.path / "apps/shop", env=env, status=status)

    return call


def objects(result):
    return list(yaml.safe_load_all(result.out))


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"db.yaml": SECRET}, "apps/shop/db.yaml"),
        (
            {
                "s.yaml": manifest(
                    "v1",
                    "Secret",
                    "s",
                    data={"a": base64.b64encode(b"A=ENC[AES256_GCM,data:AA==,iv:").decode()},
                )
            },
            "apps/shop/s.yaml",
        ),
        ({"deep/er/token": Hidden("x")}, "apps/shop/deep/er/token"),
        ({"a.yaml": b"\0GITCRYPT\0twelve bytes"}, "apps/shop/a.yaml"),
        (
            {
                "kustomization.yaml": kustomization(resources=["../base"]),
                "../base/kustomization.yaml": kustomization(secretGenerator=[{"files": ["k=../../t"]}]),
                "../../t": Hidden("x"),
            },
            "t",
        ),
        (
            {
                "kustomization.yaml": kustomization(generators=["g.yaml"]),
                "g.yaml": manifest("viaduct.ai/v1", "ksops", "g", files=["../db.yaml"]),
                "../db.yaml": SECRET,
            },
            "apps/db.yaml",
        ),
        ({"a.yaml": config_map("a"), "README.md": "ENC[AES256_GCM,data:…]", "../other/db.yaml": SECRET}, ""),
    ],
)
def test_discovery_claims_an_application_only_if_it_has_an_encrypted_file(argo, files, found):
    assert argo("discover", files).out.strip() == found


def test_a_folder_with_one_encrypted_secret_just_works(argo):
    (generated,) = objects(argo("generate", {"db.yaml": SECRET}))
    assert generated["metadata"] == {"name": "db", "namespace": "destination"}
    assert generated["data"] == {"password": base64.b64encode(CANARY.encode()).decode()}


def test_a_key_that_leaves_a_secret_is_removed_by_client_side_apply(argo, cluster):
    for keys in ({"revoked": "a", "kept": "b"}, {"kept": "b"}):
        output = argo("generate", {"db.yaml": Hidden(secret("db", {"namespace": cluster.name}, **keys))}).out
        cluster.kubectl("apply", "-f", "-", stdin=output)
        assert cluster.secret("db") == keys


def test_applications_releases_and_explicit_namespaces_pass_as_they_are(argo):
    text = (
        manifest("argoproj.io/v1alpha1", "Application", "child", spec={"source": {"path": "child"}})
        + manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "release", spec={"values": {"a": CANARY}})
        + manifest("v1", "Namespace", "extra")
        + config_map("placed", {"namespace": "elsewhere"})
    )
    assert objects(argo("generate", {"all.yaml": Hidden(text)})) == list(yaml.safe_load_all(text))


def test_a_base_outside_the_application_is_read_but_nothing_outside_the_repository(argo):
    files = {"kustomization.yaml": kustomization(resources=["../../db.yaml"]), "../../db.yaml": SECRET}
    assert len(objects(argo("generate", files))) == 1
    files = {"kustomization.yaml": kustomization(resources=["../../../db.yaml"]), "../../../db.yaml": SECRET}
    assert "leads outside" in argo("generate", files, status=1).err


def test_a_remote_base_is_fetched_whatever_argo_cd_has_checked_out(argo, repo, tmp_path):
    repo.write(
        under(
            "base",
            {"kustomization.yaml": kustomization(resources=["a.yaml"]), "a.yaml": config_map("of-main")},
        )
    ).commit()
    with https_server(tmp_path, tmp_path, tls=False) as server:
        repo.git("remote", "add", "origin", server.url("repo"))
        repo.write({"base/a.yaml": config_map("checked-out")})
        overlay = kustomization(resources=[f"{server.url('repo')}//base?ref=main"])
        result = argo("generate", {"kustomization.yaml": overlay})
    assert [each["metadata"]["name"] for each in objects(result)] == ["of-main"]


def test_nothing_is_printed_if_any_part_fails(argo):
    paths = [{"name": "path", "array": ["good", "bad"]}]
    result = argo("generate", {"good/a.yaml": SECRET, "bad/a.yaml": "a: ["}, status=1, parameters=paths)
    assert (result.out, "apps/shop/bad/a.yaml" in result.err) == ("", True)


def test_parameters(argo, age_key):
    edited = {
        "db.yaml": age_key.encrypt(secret("db", a="b"), "db.yaml", "--encrypted-regex", "stringData").replace(
            b"name: db", b"name: x"
        )
    }
    assert "MAC mismatch" in argo("generate", edited, status=1).err
    assert objects(argo("generate", edited, parameters=[{"name": "sops-ignore-mac", "string": "true"}]))
    hint = argo("generate", edited, status=1, parameters=[{"name": "keys", "string": "/etc"}]).err
    assert hint.endswith(
        f"its parameters are {', '.join(each['name'] for each in PLUGIN['parameters']['static'])}\n"
    )


def test_a_chart_is_templated_with_its_encrypted_values(argo):
    dependency = "dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]\n"
    library = {
        "Chart.yaml": CHART["Chart.yaml"].replace("app", "lib"),
        "templates/a.yaml": config_map("from-lib"),
    }
    files = CHART | {
        "Chart.yaml": CHART["Chart.yaml"] + dependency,
        "secrets.yaml": Hidden(f"password: {CANARY}"),
        **under("../lib", library),
    }
    assert "values-files" in argo("generate", files, status=1).err
    result = argo(
        "generate",
        files,
        parameters=[{"name": "values-files", "array": ["secrets.yaml"]}],
        KUBE_VERSION="1.30.2",
    )
    by_name = {each["metadata"]["name"]: each["data"] for each in objects(result)}
    assert by_name == {
        "from-lib": {},
        "shop": {"url": f"nobody:{CANARY}@destination", "kubernetes": "v1.30.2"},
    }


def test_the_sidecar_values_carry_the_same_plugin_and_make_a_valid_pod(cluster):
    values = yaml.safe_load((DEPLOY / "values.yaml").read_text())
    assert values["configs"]["cmp"]["plugins"]["keyhaul"] == PLUGIN
    from_the_chart = [{"name": name, "emptyDir": {}} for name in ("var-files", "plugins")]
    spec = {
        "containers": values["repoServer"]["extraContainers"],
        "volumes": values["repoServer"]["volumes"] + from_the_chart,
    }
    cluster.kubectl("create", "serviceaccount", "default")
    assert "created" in cluster.kubectl(
        "create", "--dry-run=server", "-f", "-", stdin=manifest("v1", "Pod", "p", spec=spec)
    )


def test_argos_own_conventions(argo):
    hook = "---\napiVersion: batch/v1\nkind: Job\nmetadata: {generateName: migrate-}\n"
    files = {
        "db.yaml": SECRET,
        "hooks.yaml": hook * 2,
        "skipped.yaml": "# +argocd:skip-file-rendering\n{{ broken",
    }
    assert [each["kind"] for each in objects(argo("generate", files))] == ["Secret", "Job", "Job"]
    assert (
        "a.jsonnet: the plugin does not render Jsonnet" in argo("generate", {"a.jsonnet": "{}"}, status=1).err
    )
