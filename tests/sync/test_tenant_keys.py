"""Whose keys open a tenant's own repository, and what it declares."""

import asyncio
import base64

import pytest
import yaml

from tests.support import flux
from tests.support.cluster import codes
from tests.support.command import keyhaul
from tests.support.git_crypt import KEY_FILES, crypted, unlock
from tests.support.helm import BOOTSTRAP, chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest, secret
from tests.support.renderer import rendering, unit_named
from tests.support.repository import Repository
from tests.support.tenants import DEFAULT_ACCOUNT, allow, controller, git_source, named, serving_repositories
from tests.support.trees import folders, kustomization, sync_tree

CANARY = "canary-of-the-platform"
WITHHELD = "the operator's keys open nothing for a tenant's repository"
SOPS = {"provider": "sops"}


@pytest.fixture
def url(tmp_path, tmp_path_factory, monkeypatch):
    with serving_repositories(tmp_path, tmp_path_factory.mktemp("server"), monkeypatch) as address:
        yield address


@pytest.fixture
def theirs(tmp_path):
    return Repository(tmp_path / "theirs")


@pytest.fixture(scope="module")
def sealed(age_key):
    return age_key.encrypt(secret("db", password=CANARY), "file.yaml", *SECRET_DATA)


def tenant(url, **spec):
    spec = {"path": "./", "sourceRef": named("theirs"), "serviceAccountName": "team", **spec}
    return git_source("theirs", url("theirs")) + kustomization("team", **spec)


def render(repo, key, *options, opens):
    arguments = "--path", "root", "--keys", key, "--show-secrets", "--expand-charts", *options
    result = keyhaul("render", repo.path, *arguments, status=0 if opens else 1)
    assert (CANARY in result.out or base64.b64encode(CANARY.encode()).decode() in result.out) == opens
    return result


def test_a_copied_file_opens_only_once_the_keys_are_granted(cluster, repo, theirs, url, age_key, sealed):
    allow(cluster, "team", "secrets")
    theirs.write({"db.yaml": sealed}).commit()
    repo.write(folders(root=tenant(url)))
    for grant in ([], ["--share-keys-with", "other"], ["--share-keys-with", f"{cluster.name}/other"]):
        result = sync_tree(cluster, repo, "--keys", age_key.file, *grant, status=1)
        assert (codes(result), cluster.names("secrets")) == (["no-key"], [])
    assert WITHHELD in result.err
    assert f"--share-keys-with {cluster.name}" in result.err
    for grant in (cluster.name, f"{cluster.name}/theirs", f"GitRepository/{cluster.name}/theirs"):
        sync_tree(cluster, repo, "--keys", age_key.file, "--share-keys-with", grant)
    assert cluster.secret("db") == {"password": CANARY}


def ways(key, sealed, url):
    """What a tenant's repository may hold to get at a file for the operator's key."""
    values = key.encrypt(f"password: {CANARY}\n")
    ksops = manifest("viaduct.ai/v1", "ksops", "k", files=["db.enc"])
    own_chart = {"spec": {"chart": "./chart", "sourceRef": named("theirs")}}
    including = git_source("both", url("theirs"), include=[{"repository": {"name": "platform"}}])
    return {
        "embedded": {"a.yaml": secret("db", **{"values.yaml": values.decode()})},
        "ksops": {"kustomization.yaml": "generators: [k.yaml]", "k.yaml": ksops, "db.enc": sealed},
        "git-crypt": {"a.yaml": crypted(secret("db", password=CANARY))},
        "pointing back": {"a.yaml": kustomization("vault")},
        "asking for sops": {"a.yaml": kustomization("vault", decryption=SOPS)},
        "two deep": {"a.yaml": kustomization("between")},
        "remote base": {"kustomization.yaml": f"resources: ['{url('repo')}//vault?ref=main']"},
        "include": {
            "a.yaml": including
            + git_source("platform", url("repo"))
            + kustomization("in", path="./platform/vault", sourceRef=named("both"))
        },
        "the platform's chart": {"a.yaml": release()},
        "its own chart": {"a.yaml": release(chart=own_chart), "kustomization.yaml": "resources: [a.yaml]"}
        | under("chart", chart_files() | {"values.yaml": values}),
    }


@pytest.mark.parametrize(
    "way",
    [
        *("embedded", "ksops", "git-crypt", "pointing back", "asking for sops", "two deep", "remote base"),
        *("include", "the platform's chart", "its own chart"),
    ],
)
def test_no_other_way_leads_to_the_keys(repo, theirs, url, age_key, sealed, way):
    theirs.write(ways(age_key, sealed, url)[way]).commit()
    repo.write(under("chart", chart_files() | {"values.yaml": age_key.encrypt(f"password: {CANARY}\n")}))
    repo.write(folders(root=tenant(url), vault=sealed, between=kustomization("vault")))
    repo.write({"vault/kustomization.yaml": "resources: [all.yaml]"}).commit()
    repo.git("remote", "add", "origin", url("repo"))
    keys = "--keys", KEY_FILES["default"]
    assert WITHHELD in render(repo, age_key.file, *keys, opens=False).err
    render(repo, age_key.file, *keys, "--share-keys-with", "default", opens=True)


@pytest.mark.parametrize("way", ["pointing back", "include"])
def test_an_unlocked_clone_gives_a_tenant_nothing(repo, theirs, url, age_key, sealed, way):
    text = secret("db", password=CANARY)
    theirs.write(ways(age_key, sealed, url)[way]).commit()
    repo.write(folders(root=tenant(url), vault=crypted(text)))
    repo.write({".gitattributes": "vault/** filter=git-crypt diff=git-crypt\n"}).commit()
    repo.git("remote", "add", "origin", url("repo"))
    assert WITHHELD in render(unlock(repo, folders(vault=text)), age_key.file, opens=False).err


def test_one_repository_and_a_second_with_no_tenant_need_nothing(repo, theirs, url, age_key, sealed):
    theirs.write({"db.yaml": sealed}).commit()
    render(repo.write(folders(root=tenant(url, serviceAccountName=""))), age_key.file, opens=True)
    render(repo, age_key.file, DEFAULT_ACCOUNT, opens=False)
    render(
        repo.write(folders(root=kustomization("team", serviceAccountName="team"), team=sealed)),
        age_key.file,
        opens=True,
    )


def test_a_tenants_remote_base_stays_shut_in_a_folder_of_the_platform(repo, theirs, url, age_key, sealed):
    embedded = secret("e", **{"a.yaml": age_key.encrypt(f"password: {CANARY}\n").decode()})
    repo.write(folders(root=kustomization("team", serviceAccountName="team"), team=sealed))
    repo.write({"team/kustomization.yaml": f"resources: [all.yaml, '{url('theirs')}//base?ref=main']"})
    theirs.write({"base/kustomization.yaml": "namePrefix: x\nresources: [all.yaml]"})
    for content, opens in ((config_map("plain"), True), (sealed, False), (embedded, False)):
        theirs.write(folders(base=content)).commit()
        render(repo, age_key.file, opens=opens)


@pytest.mark.parametrize(
    ("flux_has", "opens"),
    [
        ("", True),
        (controller(), False),
        (controller(env=[{"name": "SOPS_AGE_KEY_FILE", "value": "/key"}]), True),
        (controller("--sops-age-secret=global"), True),
        (
            controller("--sops-age-secret=global") + secret("global", {"namespace": "flux-system"}, a="b"),
            False,
        ),
    ],
    ids=range(5),
)
def test_keys_are_lent_where_flux_would_use_its_own(repo, theirs, url, age_key, sealed, flux_has, opens):
    theirs.write({"db.yaml": sealed}).commit()
    render(repo.write(folders(root=flux_has + tenant(url, decryption=SOPS))), age_key.file, opens=opens)
    render(repo.write(folders(root=flux_has + tenant(url))), age_key.file, opens=False)


def test_a_tenants_own_key_opens_its_files_and_no_others(
    cluster, repo, theirs, url, age_key, sealed, tmp_path
):
    allow(cluster, "team", "secrets")
    own = AgeKey.generate(tmp_path / "own.key")
    keys = age_key.encrypt(secret("keys", **{"a.agekey": own.file.read_text()}), "file.yaml", *SECRET_DATA)
    theirs.write({"a.yaml": own.encrypt(secret("own", a="b"), "file.yaml", *SECRET_DATA)}).commit()
    repo.write(
        folders(root=tenant(url, decryption={**SOPS, "secretRef": {"name": "keys"}})) | {"root/k.yaml": keys}
    )
    sync_tree(cluster, repo, "--keys", age_key.file)
    keyhaul("check", repo.path, "--path", "root", "--no-keys")
    theirs.write({"db.yaml": sealed}).commit()
    assert WITHHELD in sync_tree(cluster, repo, "--keys", age_key.file, status=1).err
    assert cluster.names("secrets") == ["keys", "own"]


@pytest.mark.parametrize("door", ["decryption", "substituteFrom", "valuesFrom"])
def test_a_tenant_among_the_platforms_secrets_cannot_name_them(
    cluster, repo, theirs, url, age_key, sealed, door
):
    home = {"namespace": f"{cluster.name}-platform"}
    cluster.kubectl("create", "namespace", home["namespace"])
    allow(cluster, "team", "secrets", home=home["namespace"])
    entries = {"keys": {"a.agekey": age_key.file.read_text()}, "vars": {"password": CANARY}}
    entries["values"] = {"values.yaml": yaml.dump(entries["vars"])}
    target = {"targetNamespace": cluster.name}
    root = "".join(secret(name, home, **data) for name, data in entries.items())
    root += git_source("theirs", url("theirs"), **home) + flux.kustomization(
        "team", "./top", **home, sourceRef=named("theirs"), serviceAccountName="team",
        decryption={**SOPS, "secretRef": {"name": "keys"}},
    )  # fmt: skip
    # The platform's own Kustomization lies there too.
    repo.write(folders(root=kustomization("tenants", home), tenants=root) | under("chart", chart_files()))
    theirs.write(folders(top=age_key.encrypt(secret("lent", a="b"), "file.yaml", *SECRET_DATA))).commit()
    sync_tree(cluster, repo)

    variables = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    values = {"valuesFrom": [{"kind": "Secret", "name": "values"}], "storageNamespace": cluster.name}
    declared = {
        "decryption": kustomization(
            "vault", home, decryption={**SOPS, "secretRef": {"name": "keys"}}, **target
        ),
        "substituteFrom": kustomization(
            "copy", home, sourceRef=named("theirs"), postBuild=variables, **target
        ),
        "valuesFrom": release(
            "app", home, chart={"spec": {"chart": "./chart", "sourceRef": BOOTSTRAP}}, **values, **target
        ),
    }
    theirs.write(folders(top=declared[door], copy=secret("copy", a="${password}"))).commit()
    result = sync_tree(cluster, repo.write(folders(vault=sealed)), status=1)
    assert "it would read the platform's Secrets beside the ServiceAccount" in result.err
    assert cluster.names("secrets") == ["lent"]

    arguments = "--path", "root", "--show-secrets", "--expand-charts"
    shown = keyhaul("render", repo.path, *arguments, status=0 if door == "substituteFrom" else 1).out
    assert shown.count(CANARY) in (0, 2)  # the platform's own two


def test_what_opened_for_another_unit_is_not_remembered_for_a_tenant(repo, theirs, url, age_key, sealed):
    async def scenario():
        async with rendering(repo, age_key) as renders:
            theirs.write(folders(vault=sealed)).commit()
            root = kustomization("vault", targetNamespace="platform") + tenant(
                url, serviceAccountName="", path="./vault"
            )
            tree = await renders.settled(folders(root=root, vault=sealed))
            assert not tree.errors
            tree = await renders.settled(folders(root=root + controller(DEFAULT_ACCOUNT)))
            assert [each.code for each in unit_named(tree, "team").errors] == ["no-key"]
            assert unit_named(tree, "vault").manifests

    asyncio.run(scenario())


def test_check_and_diff_apply_the_same_rule(repo, theirs, url, age_key, sealed):
    theirs.write({"db.yaml": sealed}).commit()
    repo.write(folders(root=config_map("root"))).commit()
    options = "--path", "root", "--keys", age_key.file
    assert WITHHELD in keyhaul("check", repo.write(folders(root=tenant(url))).path, *options, status=1).out
    result = keyhaul("diff", repo.path, "--base", "HEAD", *options, status=2)
    assert WITHHELD in result.out + result.err


def test_an_application_below_a_tenant_gets_no_keys_either(repo, theirs, url, age_key, sealed):
    theirs.write(folders(app=sealed)).commit()
    source = {"repoURL": url("theirs"), "path": "app"}
    spec = {"source": source, "destination": {"server": "https://kubernetes.default.svc"}}
    application = manifest("argoproj.io/v1alpha1", "Application", "app", spec=spec)
    repo.write(folders(root=kustomization("team", serviceAccountName="team"), team=application))
    assert WITHHELD in render(repo, age_key.file, opens=False).err
    render(repo.write(folders(root=application)), age_key.file, opens=True)


@pytest.mark.parametrize("has_secret", [False, True])
def test_check_refuses_what_none_of_a_tenants_keys_could_open(
    repo, theirs, url, age_key, sealed, tmp_path, has_secret
):
    own = AgeKey.generate(tmp_path / "own.agekey")
    keys = age_key.encrypt(secret("keys", **{"a.agekey": own.file.read_text()}), "file.yaml", *SECRET_DATA)
    decryption = SOPS | ({"secretRef": {"name": "keys"}} if has_secret else {})
    repo.write(folders(root=controller() + tenant(url, decryption=decryption)) | {"root/keys.yaml": keys})
    theirs.write({"db.yaml": sealed}).commit()
    check = "check", repo.path, "--path", "root"
    render(repo, age_key.file, opens=False)
    assert WITHHELD in keyhaul(*check, "--keys", age_key.file, status=1).out
    if not has_secret:
        assert WITHHELD in keyhaul(*check, "--no-keys", status=1).out
        return
    assert "whether this tenant's keys open" in keyhaul(*check, "--no-keys").out
    theirs.write({"db.yaml": own.encrypt(secret("db", password=CANARY), "file.yaml", *SECRET_DATA)}).commit()
    assert "not-checked" not in keyhaul(*check, "--keys", age_key.file).out


def test_check_says_when_it_lacks_a_key_that_a_tenant_is_lent(repo, theirs, url, age_key, sealed):
    theirs.write({"db.yaml": sealed}).commit()
    check = "check", repo.write(folders(root=tenant(url, decryption=SOPS))).path, "--path", "root"
    assert "whether this tenant's keys open" in keyhaul(*check, "--no-keys").out
    assert "not-checked" not in keyhaul(*check, "--keys", age_key.file).out
