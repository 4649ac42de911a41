import tarfile

import pytest

from tests.support.argo import application, follow_root, names_of, objects_of, unit_of
from tests.support.helm import registry
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, secret
from tests.support.repository import Repository
from tests.support.tools import call

FILES = {
    "top.yaml": config_map("top"),
    "plain/a.yaml": config_map("plain"),
    "overlay/kustomization.yaml": "resources: [a.yaml]\nnamePrefix: x-\n",
    "overlay/a.yaml": config_map("built"),
    "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "chart/more.yaml": "name: templated\n",
    "chart/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name }}\n",
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


def push(folder, address, layers=1):
    with tarfile.open(layer := folder.with_suffix(".tgz"), "w:gz") as tar:
        tar.add(folder, ".")
    call("crane", "append", "--oci-empty-base", *["-f", layer] * layers, "-t", address)


def source(url, path, version="latest", **more):
    return {"repoURL": f"oci://{url}", "path": path, "targetRevision": version, **more}


def test_a_path_holds_manifests_a_kustomization_or_a_chart(repo, tmp_path, host, age_key):
    stored = age_key.encrypt(secret("login", password="hunter-2"), "a.yaml", *SECRET_DATA)
    folder, url = Repository(tmp_path / "files").write(FILES | {"secret/a.yaml": stored}).path, f"{host}/all"
    for tag in ("latest", "1.2.0"):
        push(folder, f"{url}:{tag}")
    digest = call("crane", "digest", f"{url}:latest").decode().strip()
    sources = [
        source(url, "."),
        source(url, "plain", "1.x"),
        source(url, "overlay", digest),
        source(url, "chart", "^1.0", helm={"valueFiles": ["more.yaml"]}),
        source(url, "secret", "1.2.0"),
    ]
    expected = ["top", "plain", "x-built", "templated", "login"]
    result = follow_root(repo, application(sources=sources), key=age_key)
    assert names_of(result) == expected
    assert objects_of(result)[-1]["stringData"] == {"password": "hunter-2"}
    assert unit_of(result).manifests[1].file == f"oci://{url}//plain/a.yaml"
    local = {"local_sources": {f"oci://{url}": folder}, "offline": True}
    assert names_of(follow_root(repo, application(sources=sources), key=age_key, **local)) == expected


def test_what_cannot_be_read_whole_fails_the_unit(repo, tmp_path, host):
    def complaint(*arguments, **settings):
        (error,) = follow_root(repo, application(sources=[source(*arguments)]), **settings).errors
        return str(error)

    folder = Repository(tmp_path / "files").write(FILES).path
    push(folder, f"{host}/one")
    assert "is not a folder" in complaint(f"{host}/one", "gone")
    assert "--offline" in complaint(f"{host}/one", "plain", offline=True)
    push(folder, f"{host}/two", layers=2)
    assert "exactly one layer" in complaint(f"{host}/two", "plain")
    (folder / "plain/link.yaml").symlink_to("../top.yaml")
    push(folder, f"{host}/linked")
    assert "holds a link" in complaint(f"{host}/linked", "plain")
