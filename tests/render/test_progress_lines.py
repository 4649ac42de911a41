"""A progress line names an address or a path only if it is written in clear."""

from weakref import WeakSet

import pytest
from click.testing import CliRunner

from keyhaul import activity
from keyhaul.cli.root import root
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.helm import from_repository, release, source
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret
from tests.support.rendering import followed

HIDDEN = "canary-place"
SOURCE = {"kind": "GitRepository", "name": "other"}


@pytest.fixture
def lines(monkeypatch):
    """Each as a display would show it, however brief."""
    shown = []
    monkeypatch.setattr(activity, "_sources", WeakSet())  # not the files of earlier tests
    monkeypatch.setattr(activity, "_public", {"."})  # nor their paths

    class Watched(list):
        def append(self, step):
            shown.append(str(step))
            super().append(step)

    monkeypatch.setattr(activity, "_running", Watched())
    return shown


def repository(url):
    spec = {"interval": "1m", "url": url, "ref": {"branch": "main"}}
    own = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "other", FLUX_SYSTEM, spec=spec)
    return own + kustomization("user", "./", sourceRef=SOURCE)


def application(url):
    spec = {"source": {"repoURL": url, "path": "."}, "destination": {"name": "in-cluster"}}
    return manifest("argoproj.io/v1alpha1", "Application", "a", spec=spec)


def remote_file(url):
    return f"resources:\n- {url}/a.yaml\n"


USES = {
    "root/a.yaml": repository,
    "root/b.yaml": application,
    "root/kustomization.yaml": remote_file,
}


@pytest.mark.parametrize("name", USES)
def test_an_address(repo, web, age_key, lines, name):
    text = USES[name](url := f"{web.url}/{HIDDEN}")
    sealed = age_key.encrypt(text, "a.yaml", "--encrypted-regex", "^(url|repoURL|resources)$")
    followed(repo.write({name: sealed}), "root", key=age_key)
    assert any(line.startswith("fetching a ") for line in lines)
    assert not any(HIDDEN in line or web.url in line for line in lines)
    followed(repo.write({name: text}), "root")
    assert any(line.startswith(f"fetching {url}") for line in lines)


def test_a_chart_repository(repo, web, age_key, lines):

    text = source("HelmRepository", url := f"{web.url}/{HIDDEN}") + release(chart=from_repository())
    for content, line in (
        (age_key.encrypt(text, "a.yaml", "--encrypted-regex", "^url$"), "a file"),
        (text, f"{url}/…"),
    ):
        lines.clear()
        CliRunner().invoke(
            root,
            [
                "render",
                "--expand-charts",
                str(repo.write({"a.yaml": content}).path),
                f"--keys={age_key.file}",
            ],
        )
        assert [each for each in lines if "fetching" in each] == [f"fetching {line}"]


@pytest.mark.parametrize("variable", ["${X}", "${X^^}"])
def test_a_substituted_secret(repo, web, age_key, lines, variable):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    units = repository(f"{web.url}/{variable}.git") + kustomization("clear", "./apps/clear")
    units += kustomization("built", f"./apps/{variable}") + kustomization("plain", f"./plain/{variable}")
    sealed = age_key.encrypt(secret("variables", FLUX_SYSTEM, X=HIDDEN), "a.yaml", *SECRET_DATA)
    repo.write({"root/a.yaml": kustomization("top", "units", postBuild=variables), "root/s.yaml": sealed})
    for name in (HIDDEN, HIDDEN.upper(), "clear"):
        repo.write(
            {
                f"apps/{name}/kustomization.yaml": "resources: [a.yaml]\n",
                f"plain/{name}/a.yaml": config_map("b"),
            }
        )
        repo.write({f"apps/{name}/a.yaml": config_map(str(len(name)) + "a")})
    followed(repo.write({"units/a.yaml": units}), "root", key=age_key)
    assert {"fetching a repository", "building a kustomization", "building apps/clear"} <= set(lines)
    assert not any(HIDDEN in line.lower() for line in lines)
