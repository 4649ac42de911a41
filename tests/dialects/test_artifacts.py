"""ArtifactGenerators, and the sources that a FluxInstance makes."""

import io
import json
import tarfile

import pytest
import yaml

from keyhaul.dialects.helm.delegate import delegate_releases, keyed_stamp
from keyhaul.errors import InputError
from keyhaul.source.globs import matcher
from tests.support.command import keyhaul
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.git_crypt import KEY_FILES, crypted, unlock
from tests.support.helm import chart_files, package, release, source
from tests.support.manifests import config_map, manifest
from tests.support.pgp import gnupg_home
from tests.support.rendering import bodies, followed, names
from tests.support.repository import Repository
from tests.support.sops import CANARY

OWN = {"alias": "repo", "kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
ARTIFACT = {"kind": "ExternalArtifact", "name": "app"}
OCI = {"kind": "OCIRepository", "name": "flux-system"}
FILES = ("a/one.yaml", "a/two.md", "a/b/three.yaml", "a/b/c/four.yaml", "top.yaml")


def copy(origin, to="", **more):
    return {"from": origin if origin.startswith("@") else f"@repo/{origin}", "to": f"@artifact/{to}", **more}


def generator(*copies, name="app", sources=(OWN,), metadata=FLUX_SYSTEM, **spec):
    spec = {"sources": list(sources), "artifacts": [{"name": name, "copy": list(copies)}], **spec}
    return manifest("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "maker", metadata, spec=spec)


def tree(repo, *objects, key=None, **settings):
    repo.write({"root/all.yaml": kustomization("app", "./", sourceRef=ARTIFACT) + "".join(objects)})
    return followed(repo, "root", key=key, **settings)


def paths(result):
    bodies(result)
    return sorted(each.file.partition("//")[2] for each in result.units[1].manifests)


def errors(result):
    return "\n".join(map(str, result.errors))


def tarball(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def filled(repo):
    return repo.write({path: config_map(path.rpartition("/")[2].partition(".")[0]) for path in FILES})


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ([copy("a/**")], "b/c/four.yaml b/three.yaml one.yaml"),
        ([copy("a/b/**", "x/")], "x/c/four.yaml x/three.yaml"),
        ([copy("a/b/", "x/")], "x/b/c/four.yaml x/b/three.yaml"),
        ([copy("a/*.yaml", "x")], "x/a/one.yaml"),
        ([copy("a/**/*.yaml")], "a/b/three.yaml"),
        ([copy("top.yaml", "new.yaml")], "new.yaml"),
        ([copy("a/one.yaml", "x/"), copy("top.yaml", "x")], "x/one.yaml x/top.yaml"),
        ([copy("a/**", exclude=["f*.yaml", "{one,zero}.yaml"])], "b/three.yaml"),
        ([copy("a/**", exclude=["b/c/**"])], "b/three.yaml one.yaml"),
        ([copy("a", exclude=["a/b"])], "a/one.yaml"),
        ([copy("", exclude=["**/b/**", "root"])], "a/one.yaml top.yaml"),
    ],
)
def test_copy_rules(filled, copies, expected):
    assert paths(tree(filled, generator(*copies))) == expected.split()


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        (generator(copy("a/*.json")), "nothing matches"),
        (generator(copy("a/*.md", exclude=["*.md"])), "is excluded"),
        (generator(copy("gone")), "has no gone"),
        (generator(copy("../a")), "leads outside"),
        (generator(copy("a", "../b")), "leads outside"),
        (generator(copy("a", exclude=["[a"])), "not a valid pattern"),
        (generator(copy("a", strategy="Extract")), "Extract needs"),
        (generator(copy("@other/a")), "no source has the alias other"),
        (generator(copy("a"), name="other"), "no ArtifactGenerator makes ExternalArtifact/flux-system/app"),
        (generator(copy("a"), sources=[{**OWN, **ARTIFACT}]), "include each other"),
        (generator(copy("a")) + generator(copy("a")).replace("maker", "twin"), "made more than once"),
    ],
)
def test_what_cannot_be_made_fails_the_unit(filled, objects, said):
    assert said in errors(tree(filled, objects))


def test_patterns():
    assert matcher("**/x/[!a-c]?\\*", is_extended=True)("x/de*")
    assert not matcher("**", is_extended=False)("a/b")
    assert not matcher("{a,b}", is_extended=False)("a")
    with pytest.raises(InputError):
        matcher("{a", is_extended=True)


def test_a_later_copy_wins_and_what_is_ignored_is_not_copied(filled):
    filled.write({".sourceignore": "a/b/\n"})
    result = tree(filled, generator(copy("a/**"), copy("top.yaml", "one.yaml")))
    assert names(result)[2:] == ["top"]


def test_extract(repo):
    repo.write({"d/e/x.TGZ": tarball({"in/a.yaml": config_map("a")}), "d/b.yaml": config_map("b")})
    assert paths(tree(repo, generator(copy("d/**", "to", strategy="Extract")))) == ["to/in/a.yaml"]


def test_a_path_pattern_makes_one_artifact_for_each_folder(repo):
    repo.write({"apps/App/a.yaml": config_map("wanted"), "apps/other/a.yaml": config_map("other")})
    made = generator(copy("apps/{name}/**"), name="{name}", pathPattern="@repo/apps/{name}")
    assert names(tree(repo, made))[2:] == ["wanted"]


def test_a_generator_may_come_from_a_later_unit_and_another_artifact(filled):
    first = generator(copy("later/**"), name="first").replace("maker", "first")
    filled.write({"later/all.yaml": generator(copy("top.yaml"))})
    later = kustomization("later", "./", sourceRef={**ARTIFACT, "name": "first"})
    filled.write({"middle/all.yaml": first})
    assert paths(tree(filled, later, kustomization("middle", "./middle"))) == ["top.yaml"]


def test_encrypted_files_are_decrypted_where_they_land(repo, age_key):
    repo.write({"a/sops.yaml": age_key.encrypt(config_map("sops", a=CANARY))})
    result = tree(repo, generator(copy("a/sops.yaml", "b/moved.yaml")), key=age_key)
    assert bodies(result)[-1]["data"] == {"a": CANARY}
    assert result.manifests[-1].mask.hides(("data", "a"))


def test_git_secret_and_git_crypt_too(repo):
    with gnupg_home() as home:
        key = home.generate("me")
        repo.write({"a/s.yaml.secret": home.encrypt(config_map("hidden", a=CANARY).encode(), key)})
        result = tree(repo, generator(copy("a/*.yaml", "b/")), key=key.file)
        assert bodies(result)[-1]["data"] == {"a": CANARY}
    text = config_map("crypted", a=CANARY)
    repo.write({".gitattributes": "c/* filter=git-crypt\n", "c/c.yaml": crypted(text)}).commit()
    locked = tree(repo, generator(copy("c/**")), key=KEY_FILES["default"])
    merge = generator(copy("c/**"), copy("c/**", strategy="Merge"))
    unlock(repo, {"c/c.yaml": text})
    for result in (locked, tree(repo, generator(copy("c/**"))), tree(repo, merge)):
        assert bodies(result)[-1]["data"] == {"a": CANARY}
        assert result.manifests[-1].mask.hides(("data", "a"))


def test_a_merge_keeps_each_value_and_knows_which_are_secret(repo, age_key):
    odd = {"yes": "yes", "octal": "010", "date": "2024-01-01", "lines": " a\n\nb\n", "<<": "1e3"}
    secret = age_key.encrypt(yaml.safe_dump({"data": {"a": CANARY, "lost": "x"}}))
    repo.write(
        {
            "m/1.yaml": json.dumps({**yaml.safe_load(config_map("map")), "data": {"a": "old", **odd}}),
            "m/2.yaml": secret,
        }
    )
    repo.write({"m/3.json": json.dumps({"data": {"lost": "clear"}})})
    copies = [copy(f"m/{name}", "m.yaml", strategy="Merge") for name in ("1.yaml", "2.yaml", "3.json")]
    result = tree(repo, generator(*copies), key=age_key)
    assert bodies(result)[-1]["data"] == {"a": CANARY, "lost": "clear", **odd}
    assert [key for key in ("a", "lost", "yes") if result.manifests[-1].mask.hides(("data", key))] == ["a"]
    assert bodies(tree(repo, generator(copies[0], copies[2])))[-1]["data"] == {
        "a": "old",
        "lost": "clear",
        **odd,
    }
    assert "no key opens" in errors(tree(repo, generator(*copies)))
    repo.write({"m/2.yaml": secret.replace(b"lost:", b"last:")})
    assert tree(repo, generator(*copies), key=age_key).errors


@pytest.mark.parametrize("is_packaged", [False, True])
def test_a_chart_with_merged_secret_values(repo, age_key, web, is_packaged):
    repo.write({"values.yaml": age_key.encrypt(f"password: {CANARY}\n")})
    merge = copy("values.yaml", "app/values.yaml", strategy="Merge")
    if is_packaged:
        package(web.files.path, "1.0.0")
        index = {"entries": {"app": [{"version": "1.0.0", "urls": ["app-1.0.0.tgz"]}]}}
        web.files.write({"index.yaml": yaml.safe_dump(index)})
        spec = {"chart": "app", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
        made = source("HelmRepository", web.url) + manifest(
            "source.toolkit.fluxcd.io/v1", "HelmChart", "c", spec=spec
        )
        sources = [OWN, {"alias": "chart", "kind": "HelmChart", "name": "c"}]
        made += generator(copy("@chart/"), merge, sources=sources, metadata=None)
    else:
        repo.write({f"chart/{path}": text for path, text in chart_files().items()})
        made = generator(copy("chart/**", "app/"), merge, metadata=None)
    repo.write({"root/all.yaml": made + release(chartRef=ARTIFACT)})
    command = ("render", repo.path, "--path", "root", "--expand-charts", "--keys", age_key.file)
    hidden, shown = keyhaul(*command).out, keyhaul(*command, "--show-secrets").out
    assert "colour: red" in hidden
    assert CANARY not in hidden
    secret = next(each for each in yaml.safe_load_all(shown) if each and each["kind"] == "Secret")
    assert secret["stringData"]["password"] == CANARY


def test_a_tenants_generator_gets_no_platform_secret_opened(repo, age_key, tmp_path):
    team = {"namespace": "team"}
    made = generator(copy("secret.yaml"), metadata=team)
    theirs = Repository(tmp_path / "theirs").write({"all.yaml": made})
    unit = kustomization("app", "./", namespace="team", sourceRef=ARTIFACT, serviceAccountName="team")
    repo.write({"secret.yaml": age_key.encrypt(config_map("map", a=CANARY)), "root/all.yaml": unit + made})
    assert bodies(followed(repo, "root", key=age_key))[-1]["data"] == {"a": CANARY}
    own = {"kind": "GitRepository", "name": "theirs"}
    tenant = kustomization("theirs", "./", namespace="team", sourceRef=own, serviceAccountName="team")
    repo.write({"root/all.yaml": unit + tenant})
    result = followed(repo, "root", key=age_key, local_sources={"theirs": theirs.path})
    assert "no key opens" in errors(result)


def test_the_lockdown_holds_for_a_generators_sources(filled):
    unit = kustomization("app", "./", namespace="team", sourceRef=ARTIFACT)
    filled.write({"root/all.yaml": unit + generator(copy("top.yaml"), metadata={"namespace": "team"})})
    keyhaul("render", filled.path, "--path", "root")
    result = keyhaul("render", filled.path, "--path", "root", "--no-cross-namespace-refs", status=1)
    assert "has a source in flux-system" in result.err


def test_suspension_holds_through_an_artifact(filled):
    own = manifest(
        "source.toolkit.fluxcd.io/v1",
        "GitRepository",
        "flux-system",
        FLUX_SYSTEM,
        spec={"url": "https://127.0.0.1:1/a", "suspend": True},
    )
    assert tree(filled, own, generator(copy("a"))).units[1].policy.suspended_source.name == "flux-system"
    disabled = FLUX_SYSTEM | {"annotations": {"source.extensions.fluxcd.io/reconcile": "disabled"}}
    assert (
        tree(filled, generator(copy("a"), metadata=disabled)).units[1].policy.suspended_include.name
        == "maker"
    )


def test_a_delegated_release_has_its_generator_sent(repo):
    unused = generator(copy("a"), name="other", metadata=None).replace("maker", "unused")
    repo.write({"root/all.yaml": generator(copy("a"), metadata=None) + unused + release(chartRef=ARTIFACT)})
    result = followed(repo, "root")
    delegate_releases(result, "default", keyed_stamp(b"key"))
    assert [each.id.name for each in result.manifests if not each.unsent] == ["maker", "app"]


def test_a_diff_of_commits_sees_through_an_artifact(filled):
    filled.write({"root/kustomization.yaml": "resources: [all.yaml]\n"})
    tree(filled, generator(copy("top.yaml")))
    filled.commit()
    filled.write({"top.yaml": config_map("top", a="changed")})
    assert "changed" in keyhaul("diff", filled.path, "--path", "root", "--base", "HEAD", status=1).out


def instance_spec(kind="OCIRepository", patches=(), **sync):
    url = "oci://127.0.0.1:1/fleet" if kind == "OCIRepository" else "https://127.0.0.1:1/fleet"
    return {
        "sync": {"kind": kind, "url": url, "path": "./root", **sync},
        "kustomize": {"patches": list(patches)},
    }


def instance(*arguments, **sync):
    spec = instance_spec(*arguments, **sync)
    return manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", FLUX_SYSTEM, spec=spec)


def adding(kind, **fields):
    steps = [{"op": "add", "path": f"/spec/{key}", "value": value} for key, value in fields.items()]
    return {"target": {"kind": kind}, "patch": json.dumps(steps)}


@pytest.mark.parametrize("kind", ["OCIRepository", "GitRepository"])
@pytest.mark.parametrize("name", ["flux-system", "fleet"])
@pytest.mark.parametrize("is_release", [False, True])
def test_the_source_of_an_instance_is_the_synced_one(filled, kind, name, is_release):
    chart = {"spec": {"chart": "flux-instance", "sourceRef": {"kind": "HelmRepository", "name": "any"}}}
    values = {"instance": instance_spec(kind, name=name)}
    made = (
        release("flux", FLUX_SYSTEM, chart=chart, values=values) if is_release else instance(kind, name=name)
    )
    filled.write(
        {"root/all.yaml": made + kustomization("app", "./a/b/c", sourceRef={"kind": kind, "name": name})}
    )
    assert names(followed(filled, "root", offline=True))[-1] == "four"


def test_an_instance_may_lie_in_a_unit_that_reads_its_source(repo):
    repo.write({"root/all.yaml": kustomization("app", "./app", sourceRef=OCI), "app/all.yaml": instance()})
    assert names(followed(repo, "root", offline=True)) == ["app", "flux"]


def test_the_source_of_an_instance_for_another_path_is_fetched(filled):
    filled.write({"root/all.yaml": instance(path="./elsewhere") + kustomization("app", "./a", sourceRef=OCI)})
    result = followed(filled, "root", offline=True)
    assert "--offline" in str([*map(str, (*result.errors, *result.warnings))])


@pytest.mark.parametrize("kind", ["OCIRepository", "GitRepository"])
def test_the_patches_of_an_instance_hold_for_its_path_and_source(filled, kind):
    patches = [
        adding("Kustomization", postBuild={"substitute": {"v": "set"}}),
        adding(kind, ignore="/a/b/\n"),
    ]
    unit = kustomization("app", "./a", sourceRef={"kind": kind, "name": "flux-system"})
    filled.write({"root/all.yaml": instance(kind, patches) + config_map("map", a="${v}") + unit})
    found = {
        each["metadata"]["name"]: each.get("data") for each in bodies(followed(filled, "root", offline=True))
    }
    assert sorted(found) == ["app", "flux", "map", "one"]
    assert found["map"] == {"a": "set"}


def test_a_secret_in_the_patches_of_an_instance_stays_masked(repo, age_key):
    made = instance(patches=[adding("Kustomization", postBuild={"substitute": {"v": CANARY}})])
    repo.write({"root/flux.yaml": age_key.encrypt(made), "root/a.yaml": config_map("map", a="${v}")})
    (found,) = (each for each in followed(repo, "root", key=age_key).manifests if each.id.name == "map")
    assert found.body["data"] == {"a": CANARY}
    assert found.mask.hides(("data", "a"))


def test_a_merge_does_not_make_one_object_of_two(repo):
    repo.write({"a.yaml": config_map("one") + config_map("two"), "b.yaml": "data: {a: b}\n"})
    result = tree(repo, generator(copy("a.yaml", "m.yaml"), copy("b.yaml", "m.yaml", strategy="Merge")))
    assert "would make one object of the 2" in errors(result)


def test_a_preview_says_that_the_root_for_another_path_is_left_out(repo):
    repo.write({"root/all.yaml": instance(path="./other"), "other/a.yaml": config_map("a")}).commit()
    for command in (("check", "--offline"), ("render", "--offline")):
        said = keyhaul(*command, repo.path, "--path", "root")
        assert "sync.path is not among the synced paths" in said.out + said.err
    for where in ((repo.path, "--path", "root", "--path", "other"), (repo.path,)):
        assert "sync.path" not in keyhaul("check", "--offline", *where).out
    repo.write({"root/b.yaml": config_map("b")})
    assert "ConfigMap/b created" in keyhaul("diff", repo.path, "--path=root", "--base=HEAD", status=1).out
    repo.write({"root/b.yaml": kustomization("other", "./other")})
    assert "sync.path" not in keyhaul("check", "--offline", repo.path, "--path", "root").out
