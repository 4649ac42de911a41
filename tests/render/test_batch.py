"""Builds that share one kustomize give what each gives alone."""

import pytest

from keyhaul.build.kustomize import batch, build
from keyhaul.programs.staging import write_file
from keyhaul.yamlio.objects import dump_yaml
from tests.support.flux import kustomization as flux_kustomization
from tests.support.kustomize import kustomization, kustomize_build, under
from tests.support.manifests import annotated, config_map, crd, manifest, widget, workload
from tests.support.rendering import followed
from tests.support.shortcut import always_run_kustomize
from tests.support.tools import call

APPS = 24
FROM_MAP = {"containers": [{"name": "a", "envFrom": [{"configMapRef": {"name": "settings"}}]}]}
MERGE = workload("web", env={"ADDED": "yes"}).removeprefix("---\n")


def app(number):
    """Each kind of build here could be harmed by a neighbour in the same namespace."""
    name = f"app-{number}"
    binding = {"subjects": [{"kind": "ServiceAccount", "name": "runner", "namespace": "default"}]}
    objects, fields = [
        (manifest("v1", "Pod", name, spec=FROM_MAP), {}),
        (config_map(name), {"configMapGenerator": [{"name": "settings", "literals": [f"a={name}"]}]}),
        (manifest("v1", "ServiceAccount", "runner") + crd(f"{name}.example.com"), {}),
        (manifest("rbac.authorization.k8s.io/v1", "RoleBinding", name, **binding), {}),
        (workload("web", env={"OWN": name}), {"patches": [{"patch": MERGE}]}),
        (
            widget("a.example.com", "same") + config_map(name, annotated("z", "a\n---\nb"), a="---\nb: 1\n"),
            {},
        ),
    ][number % 6]
    return under(
        name,
        {
            "all.yaml": objects,
            "kustomization.yaml": kustomization(resources=["all.yaml"], namespace="shared", **fields),
        },
    )


@pytest.fixture
def runs(monkeypatch):
    always_run_kustomize(monkeypatch)
    commands, run = [], build.run
    monkeypatch.setattr(build, "run", lambda command, **how: commands.append(command) or run(command, **how))
    return commands


def built(repo, names):
    repo.write({"root/all.yaml": "".join(flux_kustomization(name, name) for name in names)})
    result = followed(repo, "root")
    return {unit.name.rpartition("/")[2]: unit for unit in result.units}


def test_each_build_is_what_it_would_be_alone(repo, runs, monkeypatch):
    monkeypatch.setattr("keyhaul.tree.follow.fail_duplicates_in_render", lambda *_, **__: [])
    for number in range(APPS):
        repo.write(app(number))
    names = [f"app-{number}" for number in range(APPS)]
    units = built(repo, names)
    for name in names:
        assert [each.body for each in units[name].manifests] == kustomize_build(repo.path / name), name
    assert len(runs) < APPS


def test_a_broken_build_fails_alone(repo, runs):
    names = [f"app-{number}" for number in range(APPS)]
    for name in names:
        objects = config_map(name) * (2 if name in ("app-9", "app-20") else 1)
        repo.write(
            under(name, {"all.yaml": objects, "kustomization.yaml": kustomization(resources=["all.yaml"])})
        )
    units = built(repo, names)
    assert [name for name in names if units[name].errors] == ["app-9", "app-20"]
    assert units["app-9"].errors[0].file == "app-9/kustomization.yaml"
    assert [each.id.name for each in units["app-10"].manifests] == ["app-10"]
    assert any(command[-1].endswith("/all") for command in runs)


def with_company(kustomization_text, objects, monkeypatch, tmp_path):
    """What a build gives when another is waiting. None if it is sent back to be built alone."""

    def job(text, data):
        files = (("/tree/kustomization.yaml", text.encode()), ("/tree/all.yaml", data.encode()))
        return batch.Job(files, "/tree", needs_schema=False)

    def run(files, top):
        for path, data in files:
            write_file(tmp_path / path[1:], data)
        return call("kustomize", "build", tmp_path / top[1:])

    monkeypatch.setattr(batch, "_waiting", [job("resources: [all.yaml]\n", config_map("other"))])
    return batch.build_with_others(job(kustomization_text, objects), run)


def test_a_kustomization_that_is_refused_as_empty_does_not_pass_in_company(monkeypatch, tmp_path):
    assert b"name: a\n" in with_company("resources: [all.yaml]\n", config_map("a"), monkeypatch, tmp_path)
    assert with_company("kind: Kustomization\nresources:\n", "", monkeypatch, tmp_path) is None


@pytest.mark.parametrize(
    "operation",
    [
        r'"path": "\/metadata\/name", "value": "b"',
        r'"path": "\u002fmetadata\u002Fname", "value": "b"',
        '"path": "", "value": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}',
    ],
)
def test_a_patch_that_renames_is_built_alone_however_it_is_spelled(operation, monkeypatch, tmp_path):
    patch = {"target": {"kind": "ConfigMap"}, "patch": f'[{{"op": "replace", {operation}}}]'}
    text = dump_yaml([{"resources": ["all.yaml"], "patches": [patch]}])
    assert with_company(text, config_map("a"), monkeypatch, tmp_path) is None
