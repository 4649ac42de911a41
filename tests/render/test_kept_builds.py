"""The agent builds a unit again only if something that it read has changed."""

import asyncio
import base64
import gc
import random
import shutil
import weakref

import pytest

from keyhaul.dialects.flux.kustomization import FluxKustomization
from keyhaul.engine.chart_reader import ChartReader
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.model import ObjectId
from keyhaul.source.open import open_source
from keyhaul.source.snapshot import Kind, join
from tests.support import helm
from tests.support.argo import application, application_set
from tests.support.keys import AgeKey
from tests.support.kustomize import CANARY, CHART, kustomization, under
from tests.support.manifests import config_map, crd, manifest, secret
from tests.support.renderer import data_of, rendering, unit_named
from tests.support.trees import kustomization as unit

LIVE = ObjectId("", "ConfigMap", "default", "live")


def from_objects(*names, kind="ConfigMap"):
    return {"substituteFrom": [{"kind": kind, "name": name, "optional": True} for name in names]}


@pytest.fixture
def built(monkeypatch):
    """The Kustomizations that were built."""
    names, real = [], FluxKustomization.render

    def render(self, context, lookup):
        names.append(self.unit.id.name)
        real(self, context, lookup)

    monkeypatch.setattr(FluxKustomization, "render", render)
    return names


def all_of(rendered, inputs):
    def of_manifest(each):
        return repr(each.body), each.file, each.line, each.mask, each.unsent, each.built_by, each.integers

    units = {
        each.name: (
            [of_manifest(manifest) for manifest in each.manifests],
            each.skipped,
            list(map(str, each.errors)),
            (each.parent, each.policy, each.is_followed, each.awaited),
        )
        for each in rendered.units
    }
    return {
        "order": list(units),
        **units,
        "warnings": sorted(map(str, rendered.warnings)),
        "decrypted": sorted({each.path for each in rendered.decrypted}),
        "secrets": rendered.redactor._known(),
        "inputs": {name: (each.chart.digest, repr(each.values)) for name, each in inputs.items()},
    }


def choices(repo, age_key, tenant_key):
    """For each file, what it may hold. None is for no file."""

    def either(make, *more):
        return [make("one"), make("two"), *more]

    def encrypted(make, key=age_key):
        return [key.encrypt(make(f"{CANARY}-{word}")) for word in ("one", "two")]

    own = {"repoURL": repo.url, "targetRevision": "main"}
    revision = {"parameters": [{"name": "user", "value": "$ARGOCD_APP_REVISION"}]}
    variables = from_objects("vars", "live")
    variables["substituteFrom"] += from_objects("hidden", kind="Secret")["substituteFrom"]
    values_from = [{"kind": "ConfigMap", "name": "values", "optional": True}]
    widget = manifest("example.com/v1", "Widget", "widget", spec={"size": "${number:=5}"})
    typed = "type: object\n        properties: {spec: {type: object, properties: {size: {type: string}}}}"
    with_keys = {"provider": "sops", "secretRef": {"name": "keys"}}
    return {
        "root/plain.yaml": [unit("plain"), unit("plain", suspend=True), unit("plain", unknownField=1), None],
        "root/overlay.yaml": [unit("overlay"), unit("overlay", targetNamespace="other")],
        "root/user.yaml": [
            unit("user", postBuild=variables | {"substitute": {"own": value}}) for value in (1, True, "x")
        ],
        "root/vars.yaml": [unit("vars"), unit("vars", serviceAccountName="team"), None],
        "root/locked.yaml": [unit("locked", decryption=with_keys), unit("locked")],
        "root/keys.yaml": [secret("keys", **{"a.agekey": tenant_key.file.read_text()}), None],
        "root/crd.yaml": [None, crd("example.com").replace("type: object", typed, 1)],
        "root/app.yaml": [
            application("app", own | {"path": "chart", "helm": helm_options}, project="team")
            for helm_options in ({"valueFiles": ["secret.yaml"]}, revision)
        ],
        "root/project.yaml": [None, manifest("argoproj.io/v1alpha1", "AppProject", "team")],
        "root/set.yaml": [
            application_set(
                [{"git": {"repoURL": repo.url, "revision": "main", "directories": [{"path": "apps/*"}]}}],
                "{{path.basename}}",
                own | {"path": "{{path}}"},
            )
        ],
        "root/release.yaml": either(lambda word: helm.release(values={"user": word}, valuesFrom=values_from)),
        "apps/a/map.yaml": either(lambda word: config_map("app-a", a=word)),
        "apps/b/map.yaml": [None, config_map("app-b")],
        "plain/a.yaml": either(lambda word: config_map("plain", a=word), "kind: [", None),
        "plain/deep/b.yaml": [None, config_map("deep"), secret("clear", a="in-the-clear"), unit("child")],
        "plain/c.yaml": [*encrypted(lambda word: secret("plain", a=word)), None],
        "plain/notes.txt": [None, "notes"],
        "plain/deep/kustomization.yaml": [None, kustomization(resources=["b.yaml"])],
        "child/a.yaml": either(lambda word: config_map("child", a=word), None),
        ".sourceignore": [None, "c.yaml\n", "deep/\n"],
        ".gitattributes": [None, "child/* filter=git-crypt\n"],
        ".gitsecret/paths/mapping.cfg": [None, None, "child/gone.yaml\n"],
        "overlay/kustomization.yaml": either(
            lambda word: kustomization(resources=["../base"], namePrefix=f"{word}-")
        ),
        "overlay/unused.yaml": [None, config_map("unused")],
        "base/kustomization.yaml": [kustomization(resources=["a.yaml"])],
        "base/a.yaml": [config_map("base"), *encrypted(lambda word: config_map("base", a=word)), None],
        "vars/a.yaml": either(lambda word: config_map("vars", colour=word, number="7"), "# none\n"),
        "vars/b.yaml": [*encrypted(lambda word: secret("hidden", password=word)), None],
        "user/a.yaml": [config_map("user", a="a-${colour:=none}-${own}-${live:=none}-${password:=none}")],
        "user/values.yaml": [config_map("values", **{"values.yaml": "password: ${password:=none}\n"}), None],
        "user/widget.yaml": [widget, None],
        "locked/a.yaml": encrypted(lambda word: secret("locked", a=word), tenant_key),
        **{path: [text] for path, text in under("chart", CHART).items()},
        "chart/values.yaml": either(lambda word: f"password: {word}\nuser: nobody\n"),
        "chart/secret.yaml": encrypted(lambda word: f"password: {word}\n"),
    }


@pytest.mark.parametrize(("seed", "as_folder"), [(1, False), (2, False), (3, True)])
def test_after_any_edits_it_gives_what_a_fresh_render_gives(repo, age_key, tmp_path, seed, as_folder):
    chance, files = random.Random(seed), choices(repo, age_key, AgeKey.generate(tmp_path / "team.agekey"))
    variable = [path for path, options in files.items() if len(options) > 1]

    def put(path, content):
        if content is not None:
            repo.write({path: content})
        elif (repo.path / path).exists():
            repo.remove(path)

    async def scenario():
        async with rendering(repo, age_key, as_folder=as_folder) as renders:
            for path, options in files.items():
                put(path, options[0])
            if as_folder:
                renders.commit()
                repo.git("remote", "add", "origin", repo.url)
            for step in range(25):
                rendered = await renders.settled({})
                assert step or not rendered.errors
                assert all_of(rendered, renders.inputs(rendered)) == all_of(*renders.fresh()), step
                for path in chance.sample(variable, chance.randint(0, 4)):
                    put(path, chance.choice(files[path]))
                if chance.random() < 0.3:
                    renders.cluster.version = chance.choice(("v1.30.0", "v1.31.0"))
                    live = {"data": {"live": str(step)}}
                    renders.cluster.objects = chance.choice(({}, {LIVE: live}))

    asyncio.run(scenario())


def test_only_the_unit_that_read_a_file_is_built_again(repo, age_key, built):
    async def scenario():
        async with rendering(repo, age_key) as renders:
            first = await renders.settled(
                {
                    "root/all.yaml": unit("a") + unit("b", postBuild=from_objects("vars")) + unit("vars"),
                    "a/1.yaml": config_map("one", a="old"),
                    "a/2.yaml": age_key.encrypt(secret("two", a=CANARY)),
                    "b/1.yaml": config_map("user", a="is ${colour}"),
                    "vars/1.yaml": config_map("vars", colour="red"),
                }
            )
            built.clear()
            kept = list(first.manifests)
            for each in first.units:
                each.manifests.clear()
            second = await renders.settled({"a/1.yaml": config_map("one", a="new"), "new/README": ""})
            assert (built, data_of(second, "one")) == (["a"], {"a": "new"})
            changed = [new.id.name for old, new in zip(kept, second.manifests, strict=True) if new is not old]
            assert changed == ["one"]
            assert CANARY not in second.redactor.scrub(CANARY)

            built.clear()
            third = await renders.settled({"vars/1.yaml": config_map("vars", colour="blue")})
            assert (built, data_of(third, "user")) == (["vars", "b"], {"a": "is blue"})

            built.clear()
            renders.renderer.forget()
            await renders.settled()
            assert set(built) == {"a", "b", "vars"}

    asyncio.run(scenario())


def test_a_failure_is_tried_again_and_a_unit_with_its_own_keys_is_not(repo, age_key, tmp_path, built):
    team = AgeKey.generate(tmp_path / "team.agekey")
    decryption = {"provider": "sops", "secretRef": {"name": "keys"}}
    files = {
        "root/all.yaml": unit("own", decryption=decryption) + unit("shut"),
        "own/a.yaml": team.encrypt(secret("own", a=CANARY)),
        "shut/a.yaml": team.encrypt(secret("shut", a=CANARY)),
    }

    async def scenario():
        async with rendering(repo, age_key) as renders:
            keys = {"data": {"a.agekey": base64.b64encode(team.file.read_bytes()).decode()}}
            renders.cluster.objects[ObjectId("", "Secret", "default", "keys")] = keys
            await renders.settled(files)
            built.clear()
            again = await renders.settled()
            assert (built, [each.code for each in again.errors]) == (["shut"], ["no-key"])
            renders.cluster.objects.clear()
            assert unit_named(await renders.settled(), "own").errors[0].code == "no-key"

    asyncio.run(scenario())


def test_commands_are_run_for_every_render(repo, tmp_path):
    (outside := tmp_path / "outside.yaml").write_text(config_map("made", a="old"))
    config = f"version: 1\ncommandUpdated:\n  generators:\n  - command: cat {outside}\n"

    async def scenario():
        async with rendering(repo, manifest_generation=True) as renders:
            assert data_of(await renders.settled({"root/.flux.yaml": config}), "made") == {"a": "old"}
            outside.write_text(config_map("made", a="new"))
            assert data_of(await renders.settled(), "made") == {"a": "new"}

    asyncio.run(scenario())


def test_a_chart_is_built_again_when_what_it_looked_up_changes(repo, cluster):
    found = f'(lookup "v1" "ConfigMap" "{cluster.name}" "live")'
    template = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: seen}\n"
        f'data: {{word: {{{{ dig "data" "word" "none" {found} }}}}, drawn: a{{{{ randAlpha 9 }}}}}}\n'
    )
    files = under("chart", CHART | {"templates/map.yaml": template})
    files["root/a.yaml"] = application(
        "app", {"repoURL": repo.url, "targetRevision": "main", "path": "chart"}
    )

    async def scenario():
        async with rendering(repo) as renders, connect(load_config(cluster.box.kubeconfig)) as client:

            async def seen(files=None):
                loop = asyncio.get_running_loop()
                renders.cluster.for_charts = ChartReader(client, loop, renders.settings.sync)
                return unit_named(await renders.settled(files), "app").manifests[0]

            first = await seen(files)
            assert first.body["data"]["word"] == "none"
            assert await seen({"README": ""}) is first
            cluster.kubectl("create", "configmap", "live", "-n", cluster.name, "--from-literal=word=there")
            assert (await seen()).body["data"]["word"] == "there"

    asyncio.run(scenario())


def test_a_release_keeps_its_inputs_until_one_changes(charted):
    values_from = [{"kind": "ConfigMap", "name": "live", "optional": True}]

    async def scenario():
        async with rendering(charted) as renders:

            async def inputs(files=None):
                return renders.inputs(await renders.settled(files))["app"]

            first = await inputs({"root/a.yaml": helm.release(valuesFrom=values_from)})
            assert await inputs({"root/b.yaml": config_map("other")}) is first
            renders.cluster.objects[LIVE] = {"data": {"values.yaml": "colour: blue"}}
            assert (await inputs()).values == {"colour": "blue"}
            assert (await inputs({"chart/templates/more.yaml": ""})).chart.digest != first.chart.digest

    asyncio.run(scenario())


def test_it_keeps_no_earlier_render_alive_and_no_plaintext_once_it_forgets(repo, age_key):
    files = {
        "root/all.yaml": unit("a", postBuild={"substitute": {"a": "b"}}) + unit("b") + helm.release(),
        "a/1.yaml": config_map("one", a="is ${a}") + secret("clear", a="b"),
        "b/kustomization.yaml": kustomization(resources=["1.yaml"], namePrefix="b-"),
        "b/1.yaml": age_key.encrypt(config_map("two", a=CANARY)),
        **under("chart", CHART),
    }

    async def scenario():
        async with rendering(repo, age_key) as renders:
            rendered = await renders.settled(files)
            renders.inputs(rendered)
            earlier = [weakref.ref(each) for each in (rendered.context, renders.snapshot, rendered.redactor)]
            rendered = await renders.settled({"README": ""})
            renders.inputs(rendered)
            await asyncio.sleep(0)  # the loop holds the last result until its next turn
            gc.collect()
            assert [each() for each in earlier] == [None] * 3
            plaintext = [weakref.ref(each) for each in (*rendered.decrypted, *rendered.manifests)]
            del rendered
            renders.renderer.forget()
            gc.collect()
            assert {each() is None for each in plaintext} == {True}

    asyncio.run(scenario())


def test_a_commit_that_is_derived_from_the_last_has_the_same_files(repo):
    def files_of(snapshot, folder=""):
        return {
            name: files_of(snapshot, path) if kind is Kind.FOLDER else (kind, snapshot.content(path))
            for name, kind in snapshot.listing(folder).items()
            for path in [join(folder, name)]
        }

    chance, snapshots = random.Random(1), []
    for step in range(25):
        for _ in range(3):
            path = repo.path.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))
            for above in path.relative_to(repo.path).parents[::-1]:
                if (repo.path / above).is_symlink() or (repo.path / above).is_file():
                    (repo.path / above).unlink()
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            if (how := chance.random()) < 0.6:
                path.write_text(str(step % 3))
            elif how < 0.7:
                path.symlink_to("elsewhere")
        repo.commit()
        derived = open_source(repo.url, "main", previous=snapshots[-1][0] if snapshots else None)
        snapshots.append((derived, files_of(open_source(repo.url, "main"))))
        if step % 2:
            assert files_of(derived) == snapshots[-1][1]
    assert all(files_of(snapshot) == expected for snapshot, expected in snapshots)


@pytest.mark.parametrize("broken", ["root", "teams"])
def test_the_units_below_a_broken_one_carry_on_with_its_account(repo, broken):
    files = {
        "root/units.yaml": unit("teams", serviceAccountName="team"),
        "teams/units.yaml": unit("app"),
        "app/a.yaml": config_map("a", v="1"),
    }

    async def scenario():
        async with rendering(repo) as renders:
            await renders.settled(files)
            return await renders.settled(
                {f"{broken}/typo.yaml": "a: [", "app/a.yaml": config_map("a", v="2")}
            )

    rendered = asyncio.run(scenario())
    failed = unit_named(rendered, broken)
    assert ([each.file for each in rendered.errors], failed.manifests) == ([f"{broken}/typo.yaml"], [])
    assert data_of(rendered, "a") == {"v": "2"}
    assert unit_named(rendered, "teams").policy.service_account == "team"
