"""A work tree may lack files that Git has, and hold files that Git ignores."""

import shutil

import pytest

from tests.support.argo import URL, application, application_set
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.forker import forked
from tests.support.helm import chart_files, release
from tests.support.manifests import config_map
from tests.support.rendering import failure, followed, names, rendered
from tests.support.repository import Repository
from tests.support.tools import call

ROOTS = {
    "flux": kustomization("app", "./app"),
    "argo": application(source={"directory": {"recurse": True}}),
}


def committed(repo, files):
    repo.write(files).commit()
    repo.git("remote", "add", "origin", URL)
    return repo


def render_app(repo, dialect):
    if dialect == "path":
        return rendered(repo, "app")
    return followed(repo.write({"root/a.yaml": ROOTS[dialect]}), "root")


def config_maps(result):
    assert result.errors == []
    return sorted(each.id.name for each in result.manifests if each.id.kind == "ConfigMap")


def ignored(result):
    return sorted(each.file for each in result.skipped if each.ignored_by_git)


def add_submodule(repo, tmp_path, path):
    inner = Repository(tmp_path / "inner").write({"i.yaml": config_map("inner"), ".gitignore": "own.yaml\n"})
    inner.commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", inner.url, path)
    repo.commit()


@pytest.mark.parametrize("dialect", ["path", *ROOTS])
def test_a_scan_passes_over_what_git_ignores(repo, dialect):
    committed(repo, {"app/a.yaml": config_map("a"), "app/forced.dec.yaml": config_map("forced")})
    (repo.path / ".git/info").mkdir(exist_ok=True)
    repo.write({".gitignore": "scratch/\n*.dec.yaml\n", ".git/info/exclude": "mine.yaml\n"})
    others = ("scratch/deep/try", "clear.dec", "new/clear.dec", "only/clear.dec", "mine", "new/untracked")
    repo.write({f"app/{name}.yaml": config_map(name.rpartition("/")[2]) for name in others})
    result = render_app(repo, dialect)
    assert config_maps(result) == ["a", "forced", "untracked"]
    files = ["clear.dec.yaml", "mine.yaml", "new/clear.dec.yaml", "only/clear.dec.yaml", "scratch"]
    assert ignored(result) == [f"app/{name}" for name in files]


@pytest.mark.parametrize("dialect", ["path", *ROOTS])
def test_an_ignored_folder_that_is_named_is_read(repo, dialect):
    committed(repo, {".gitignore": "/app\n"})
    result = render_app(repo.write({"app/a.yaml": config_map("a"), "app/b/b.yaml": config_map("b")}), dialect)
    assert (config_maps(result), ignored(result)) == (["a", "b"], [])
    assert names(rendered(Repository(repo.path / "app/b"))) == ["b"]


def test_an_ignored_file_that_is_named_is_read(repo):
    committed(repo, {".gitignore": "local.yaml\n", "app/kustomization.yaml": "resources: [local.yaml]\n"})
    repo.write({"app/local.yaml": config_map("listed"), "plain/local.yaml": config_map("named")})
    assert names(rendered(repo)) == ["listed"]
    assert names(rendered(repo, "plain/local.yaml")) == ["named"]
    assert names(rendered(repo, "plain")) == []


def test_an_ignored_kustomization_or_symlink_is_not_found_by_a_scan(repo):
    files = {".gitignore": "kustomization.yaml\nlink.yaml\n", "app/sub/a.yaml": config_map("a")}
    committed(repo, files | {"other/b.yaml": config_map("b")})
    repo.write({"app/sub/kustomization.yaml": "namePrefix: mine-\nresources: [a.yaml]\n"})
    (repo.path / "app/link.yaml").symlink_to("../other/b.yaml")
    result = rendered(repo, "app")
    assert names(result) == ["a"]
    assert {"app/sub", "other/b.yaml"} <= set(ignored(result))
    assert names(rendered(repo, "app/sub")) == ["mine-a"]


def test_the_bases_of_an_ignored_overlay_are_reported_with_it(repo):
    base = {"base/kustomization.yaml": "resources: [../lib/a.yaml]\n", "lib/a.yaml": config_map("a")}
    committed(repo, base | {".gitignore": "mine/\n", "app/b.yaml": config_map("b")})
    repo.write({"app/mine/kustomization.yaml": "namePrefix: mine-\nresources: [../../base]\n"})
    (earlier,) = rendered(repo, "app/mine").manifests
    result = rendered(repo, "app")
    assert (names(result), ignored(result)) == (["b"], ["app/mine", "base", earlier.file])


def test_check_and_doctor_bear_with_what_no_unit_needs(repo, tmp_path):
    committed(repo, {"app/a.yaml": config_map("a"), "other/b.yaml": config_map("b")})
    add_submodule(repo, tmp_path, "vendor")
    repo.git("submodule", "--quiet", "deinit", "vendor")
    repo.git("sparse-checkout", "set", "app")
    assert forked("check", repo.path, "--path=app", "-ojson").json["findings"] == []
    assert "not checked out" not in forked("doctor", repo.path, "--path=app").out
    assert "not checked out" in forked("doctor", repo.path, status=1).err


def test_explain_and_check_know_an_ignored_file(repo):
    committed(repo, {".gitignore": "try.yaml\n", "app/kustomization.yaml": "resources: [a.yaml]\n"})
    repo.write({name: config_map("a") for name in ("app/a.yaml", "app/try.yaml", "try.yaml")})
    assert "Git ignores it" in keyhaul("explain", "try.yaml", cwd=repo.path).out
    assert forked("check", repo.path, "-ojson").json["findings"] == []


def test_a_folder_outside_git_ignores_nothing(repo):
    assert names(rendered(repo.write({".gitignore": "*.yaml\n", "a.yaml": config_map("a")}))) == ["a"]


def test_a_source_that_is_a_subfolder_reports_paths_from_its_own_root(repo):
    committed(repo, {".gitignore": "try.yaml\n", "app/a.yaml": config_map("a")})
    result = rendered(Repository(repo.path / "app").write({"try.yaml": config_map("try")}))
    assert (names(result), ignored(result)) == (["a"], ["try.yaml"])


@pytest.mark.parametrize("kind", ["directories", "files"])
def test_a_git_generator_sees_neither_ignored_files_nor_unrelated_submodules(repo, tmp_path, kind):
    committed(repo, {".gitignore": "try/\n", "apps/a/a.yaml": config_map("a"), "apps/a/about.txt": "{}"})
    add_submodule(repo, tmp_path, "vendor")
    repo.git("submodule", "--quiet", "deinit", "vendor")
    repo.write({"apps/try/a.yaml": config_map("try"), "apps/try/about.txt": "{}"})
    pattern = "apps/*" if kind == "directories" else "apps/*/about.txt"
    generator = {"git": {"repoURL": URL, kind: [{"path": pattern}]}}
    root = application_set([generator], "{{path.basename}}", {"path": "{{path}}"})
    result = followed(repo.write({"root/a.yaml": root}), "root")
    assert (config_maps(result), ignored(result)) == (["a"], [pattern.replace("*", "try")])


@pytest.mark.parametrize("dialect", ["path", *ROOTS])
@pytest.mark.parametrize("how", [("app/a",), ("--sparse-index", "app/a"), ("--no-cone", "/app/a/")])
def test_a_sparse_checkout_fails_the_unit_that_needs_more(repo, dialect, how):
    committed(repo, {"app/a/a.yaml": config_map("a"), "app/b/c/b.yaml": config_map("b"), "docs/x.yaml": ""})
    repo.git("sparse-checkout", "set", *how)
    (error,) = render_app(repo, dialect).errors
    assert (error.file, "sparse checkout" in error.message) == ("app/b/c/b.yaml", True)
    assert names(rendered(repo, "app/a")) == ["a"]
    repo.git("sparse-checkout", "set", "--cone", "app")
    assert config_maps(render_app(repo, dialect)) == ["a", "b"]


def test_a_chart_or_a_base_that_is_partly_checked_out_fails(repo):
    chart = {f"chart/{name}": text for name, text in chart_files().items()}
    base = {"base/kustomization.yaml": "resources: []\n", "app/kustomization.yaml": "resources: [../base]\n"}
    committed(repo, chart | base | {"root/a.yaml": release()})
    repo.git("sparse-checkout", "set", "--no-cone", "/*", "!/chart/templates/", "!/base/")
    assert "sparse checkout" in failure(rendered(repo, "app"))
    assert "sparse checkout" in forked("render", repo.path, "--path=root", "--expand-charts", status=1).err


def test_a_deleted_file_is_gone_and_a_hidden_change_is_read(repo):
    committed(repo, {"a.yaml": config_map("a"), "b.yaml": config_map("b")})
    repo.git("update-index", "--skip-worktree", "a.yaml")
    repo.write({"a.yaml": config_map("changed")}).remove("b.yaml")
    assert names(rendered(repo)) == ["changed"]


@pytest.mark.parametrize("dialect", ["path", *ROOTS])
def test_a_submodule_that_is_not_checked_out_fails_the_unit_that_needs_it(repo, tmp_path, dialect):
    committed(repo, {"app/a.yaml": config_map("a"), "other/b.yaml": config_map("b")})
    add_submodule(repo, tmp_path, "app/vendor")
    result = render_app(repo.write({"app/vendor/own.yaml": config_map("own")}), dialect)
    assert (config_maps(result), ignored(result)) == (["a", "inner"], ["app/vendor/own.yaml"])
    repo.git("submodule", "--quiet", "deinit", "--force", "app/vendor")
    for _ in ("empty", "missing"):
        (error,) = render_app(repo, dialect).errors
        assert str(error).startswith("app/vendor: ")
        assert "submodule is not checked out" in error.message
        assert names(rendered(repo, "other")) == ["b"]
        shutil.rmtree(repo.path / "app/vendor", ignore_errors=True)


def test_a_missing_submodule_counts_as_source_and_in_an_export_but_not_if_it_is_ignored(repo, tmp_path):
    committed(repo, {"a.yaml": config_map("a")})
    add_submodule(repo, tmp_path, "vendor")
    repo.git("submodule", "--quiet", "deinit", "vendor")
    assert "not checked out" in failure(rendered(Repository(repo.path / "vendor")))
    shutil.rmtree(repo.path / ".git")
    assert "not checked out" in failure(rendered(repo))
    assert names(rendered(repo.write({".sourceignore": "vendor/\n"}))) == ["a"]


def test_a_damaged_index_is_an_error(repo):
    committed(repo, {"a.yaml": config_map("a")}).write({".git/index": "damaged"})
    assert "git cannot list the files" in failure(rendered(repo))


def test_reading_a_clone_runs_no_program_that_it_configures(repo, tmp_path):
    files = {"a.yaml": config_map("a"), ".gitattributes": "* filter=own\n", "docs/.gitignore": "x\n"}
    committed(repo, files).git("config", "uploadpack.allowFilter", "true")
    call("git", "clone", "--quiet", "--filter=blob:none", "--sparse", repo.url, tmp_path / "clone")
    clone, mark = Repository(tmp_path / "clone"), tmp_path / "ran"
    for setting in ("core.fsmonitor", "filter.own.clean", "remote.origin.uploadpack", "core.pager"):
        clone.git("config", setting, f"touch {mark}; false")
    clone.write({"a.yaml": config_map("b"), "docs/new.yaml": config_map("new")})
    clone.write({".gitignore": "a.yaml\ntry.yaml\n", "try.yaml": config_map("try")})
    assert names(rendered(clone)) == ["b", "new"]
    assert not mark.exists()
