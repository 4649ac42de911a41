"""Dependencies whose repository is a name, or is in Git."""

import json

import pytest

from keyhaul.source.download import basic
from tests.support.argo import app_project, application, argo_secret, follow_root, names_of
from tests.support.git_servers import https_server
from tests.support.helm import package
from tests.support.manifests import config_map
from tests.support.repository import Repository
from tests.support.tools import call


def chart(folder, name, *dependencies):
    about = {"apiVersion": "v2", "name": name, "version": "1.0.0", "dependencies": dependencies}
    return {f"{folder}/Chart.yaml": json.dumps(about), f"{folder}/templates/a.yaml": config_map(name)}


def depending(repo, repository, root, version="1.x"):
    repo.write(chart("app", "parent", {"name": "app", "version": version, "repository": repository}))
    return follow_root(repo, root)


@pytest.fixture
def private(web):
    package(web.files.path, "1.0.0", {"templates/b.yaml": config_map("child")})
    call("helm", "repo", "index", web.files.path)
    web.login = basic("user", "word")
    return argo_secret(
        "s", "repository", name="own", type="helm", url=web.url, username="user", password="word"
    )


@pytest.mark.parametrize("repository", ["@own", "alias:own"])
def test_a_name_is_that_of_a_repository_secret(repo, private, repository):
    assert "child" in names_of(depending(repo, repository, application() + private))


def test_a_name_that_no_secret_has(repo, private):
    (error,) = depending(repo, "@other", application() + private).errors
    assert "no Secret of the type helm has that name" in str(error)


def test_a_name_that_the_project_does_not_permit(repo, web, private):
    project = app_project(sourceRepos=["https://git.invalid/**"])
    (error,) = depending(repo, "@own", application(project="team") + project + private).errors
    assert ("sourceRepos does not list it" in str(error), web.asked) == (True, [])


@pytest.mark.parametrize("folder", ["charts", "charts/inner"])
def test_a_dependency_in_git(repo, tmp_path, folder):
    other = Repository(tmp_path / "served/other").write(chart("charts/inner", "app") | chart("charts/b", "b"))
    other.commit()
    other.git("tag", "v1")
    other.write({"charts/inner/templates/a.yaml": config_map("later")}).commit()
    with https_server(other.path.parent, tmp_path, tls=False) as server:
        address = f"git+{server.url('other')}@{folder}?ref=v1&sparse=0"
        assert sorted(names_of(depending(repo, address, application()))) == ["app", "parent"]
        (error,) = depending(repo, address, application(), "2.x").errors
    assert "has no chart app that matches 2.x" in str(error)
