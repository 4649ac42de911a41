"""For each place where a file can be named, the encrypted tree renders as kustomize renders the clear one."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from keyhaul.masking.shown import masked
from keyhaul.yamlio.objects import dump_yaml, load_yaml
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import (
    CANARY,
    CHART,
    Hidden,
    clear_twin,
    kustomization,
    kustomize_build,
    under,
    write_encrypted,
)
from tests.support.manifests import annotated, config_map, manifest, secret, widget, workload
from tests.support.rendering import bodies, failure, names, rendered
from tests.support.repository import Repository

FIXTURES = Path(__file__).parents[1] / "fixtures"
WEB = workload("web", env={"PASSWORD": "none"})
PATCH = Hidden(workload("web", env={"PASSWORD": CANARY}), ("--encrypted-regex", "^value$"))
# sops encrypts a list only as one piece, which it does for a suffix that it does not know.
OPERATIONS = Hidden(json.dumps([{"op": "add", "path": "/metadata/annotations", "value": {"a": CANARY}}]))
TARGET = {"group": "apps", "version": "v1", "kind": "Deployment", "name": "web"}
REPLACEMENT = {
    "source": {"kind": "Secret", "name": "db", "fieldPath": "stringData.password"},
    "targets": [
        {"select": {"kind": "Deployment"}, "fieldPaths": ["spec.template.spec.containers.0.env.0.value"]}
    ],
}
INPUTS = {
    "a.env": Hidden(f"# note\nPASSWORD={CANARY}\n"),
    "conf/app.yaml": Hidden(f"# note\nlogin:\n  password: {CANARY}\n"),
    "app.json": Hidden(json.dumps({"password": CANARY})),
    "app.ini": Hidden(f"[db]\npassword = {CANARY}\n"),
    "key.bin": Hidden(b"\xff\x00" + CANARY.encode() * 9),
}
GENERATOR = {"envs": ["a.env"], "files": ["conf/app.yaml", "renamed=app.json", "app.ini", "key.bin"]}
SCHEMA = {"definitions": {"Widget": {"type": "object", "description": CANARY}}}
DEFINITION = {"example.Widget": {"Schema": {"description": CANARY, "properties": {}}}}


def on_web(files, **fields):
    return {"kustomization.yaml": kustomization(resources=["web.yaml"], **fields), "web.yaml": WEB, **files}


def built_in(kind, **fields):
    return manifest("builtin", kind, "plugin", **fields)


def chart(files, **fields):
    charts = [{"name": "app", "releaseName": "shop", **fields}]
    return {"kustomization.yaml": kustomization(helmCharts=charts), **under("charts/app", CHART), **files}


CASES = {
    "resources": {
        "kustomization.yaml": kustomization(
            resources=["a.yaml", "b.json"], namespace="moved", namePrefix="x-"
        ),
        "a.yaml": Hidden(secret("whole", password=CANARY) + config_map("map", password=CANARY)),
        "b.json": Hidden(json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "json"}})),
    },
    "an encrypted base and patch": {
        "kustomization.yaml": kustomization(bases=["../base"], patches=[{"path": "patch.yaml"}]),
        "patch.yaml": Hidden(secret("db", b=CANARY), SECRET_DATA),
        "../base/Kustomization": kustomization(resources=["db.yaml"]),
        "../base/db.yaml": Hidden(secret("db", a="one", b="two"), SECRET_DATA),
    },
    "patches": on_web({"p.yaml": PATCH}, patches=[{"path": "p.yaml"}]),
    "patchesStrategicMerge": on_web(
        {"p.yaml": PATCH}, patchesStrategicMerge=["p.yaml", workload("web", replicas=2)]
    ),
    "patchesJson6902": on_web({"p.ops": OPERATIONS}, patchesJson6902=[{"path": "p.ops", "target": TARGET}]),
    "a file outside the folder": on_web({"../common/p.yaml": PATCH}, patches=[{"path": "../common/p.yaml"}]),
    "a field in another letter case": on_web({"p.yaml": PATCH}, Patches=[{"Path": "p.yaml"}]),
    "components": on_web(
        {
            "../part/kustomization.yaml": kustomization(
                kind="Component",
                secretGenerator=[{"name": "s", "envs": ["a.env"]}],
                patches=[{"path": "p.yaml"}],
            ),
            "../part/a.env": INPUTS["a.env"],
            "../part/p.yaml": PATCH,
        },
        components=["../part"],
    ),
    "replacements": {
        "kustomization.yaml": kustomization(
            resources=["web.yaml", "db.yaml"], replacements=[{"path": "r.yaml"}]
        ),
        "web.yaml": WEB,
        "db.yaml": Hidden(secret("db", password=CANARY), SECRET_DATA),
        "r.yaml": Hidden(json.dumps(REPLACEMENT)),
    },
    "secretGenerator": {
        "kustomization.yaml": kustomization(secretGenerator=[{"name": "s", **GENERATOR}]),
        **INPUTS,
    },
    "configMapGenerator": {
        "kustomization.yaml": kustomization(configMapGenerator=[{"name": "m", **GENERATOR}]),
        **INPUTS,
    },
    "a generator's env, and a file outside": {
        "kustomization.yaml": kustomization(
            secretGenerator=[{"name": "s", "env": "../a.env", "files": ["../app.ini", "kustomization.yaml"]}]
        ),
        **under("..", INPUTS),
    },
    "the kustomization itself": {
        "web.yaml": WEB,
        "kustomization.yaml": Hidden(
            kustomization(
                resources=["web.yaml"],
                configMapGenerator=[{"name": "m", "literals": [f"a={CANARY}-1"]}],
                patches=[{"patch": PATCH.content}],
            ),
            ("--encrypted-regex", "^(literals|patch)$"),
        ),
    },
    "configurations, crds and openapi": {
        "kustomization.yaml": kustomization(
            resources=["w.yaml"],
            configurations=["c.yaml"],
            crds=["d.json"],
            openapi={"path": "o.json"},
            namespace="home",
        ),
        "w.yaml": widget("example.com"),
        "c.yaml": Hidden("namespace: [{kind: Widget, path: spec/home, create: true}]"),
        "d.json": Hidden(json.dumps(DEFINITION)),
        "o.json": Hidden(json.dumps(SCHEMA)),
    },
    "generators": {
        "kustomization.yaml": kustomization(generators=["plugins/g.yaml"]),
        "plugins/g.yaml": Hidden(built_in("SecretGenerator", **GENERATOR)),
        **INPUTS,
    },
    "transformers, inline": on_web(
        {"p.yaml": PATCH}, transformers=[built_in("PatchTransformer", path="p.yaml")]
    ),
    "transformers, from a kustomization": on_web(
        {
            "p.yaml": PATCH,
            "../t/kustomization.yaml": kustomization(resources=["t.yaml"]),
            "../t/t.yaml": built_in("PatchStrategicMergeTransformer", paths=["p.yaml"]),
        },
        transformers=["../t"],
    ),
    "transformers, in a List": on_web(
        {
            "p.yaml": PATCH,
            "t.yaml": json.dumps(
                {
                    "apiVersion": "v1",
                    "kind": "List",
                    "items": load_yaml(built_in("PatchTransformer", path="p.yaml").encode()),
                }
            ),
        },
        transformers=["t.yaml"],
    ),
    "a piece of a secret": {
        "kustomization.yaml": kustomization(
            resources=["web.yaml", "db.yaml"],
            replacements=[
                REPLACEMENT | {"source": REPLACEMENT["source"] | {"options": {"delimiter": ":", "index": 1}}}
            ],
        ),
        "web.yaml": WEB,
        "db.yaml": Hidden(secret("db", password=f"admin:{CANARY}"), SECRET_DATA),
    },
    "a line of a secret as a key": {
        "kustomization.yaml": kustomization(secretGenerator=[{"name": "s", "envs": ["vars"]}]),
        "vars": Hidden(f"KEY=begin\n{CANARY}\n"),
    },
    "a chart's file that a value names": chart(
        {
            "charts/app/files/a.txt": Hidden(CANARY),
            "charts/app/templates/file.yaml": config_map("file").replace(
                "{}", "{a: {{ .Files.Get .Values.file | b64enc }} }"
            ),
        },
        valuesInline={"file": "files/a.txt"},
    ),
    "valuesFile": chart(
        {"v.yaml": Hidden(f"password: {CANARY}")}, valuesFile="v.yaml", valuesInline={"user": "me"}
    ),
    "additionalValuesFiles": chart(
        {"../a,b.yaml": "user: me", "../v.yaml": Hidden(f"password: {CANARY}")},
        additionalValuesFiles=["../v.yaml"],
    ),
    "a chart's own values": chart({"charts/app/values.yaml": Hidden(f"user: me\npassword: {CANARY}")}),
    "a chart's files": chart(
        {
            "charts/app/files/a.txt": Hidden(CANARY),
            "charts/app/templates/file.yaml": config_map("file").replace(
                "{}", '{a: {{ .Files.Get "files/a.txt" }} }'
            ),
        }
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_encrypted_tree_renders_as_the_clear_one(repo, age_key, case):
    files = under("app", CASES[case])
    (repo.path / "app").mkdir()
    write_encrypted(repo, age_key, files)
    result = rendered(repo, "app", key=age_key)
    assert bodies(result) == kustomize_build(clear_twin(repo, age_key, files).path / "app")
    assert result.decrypted
    shown = dump_yaml(map(masked, result.manifests))
    assert CANARY not in shown
    assert base64.b64encode(CANARY.encode() * 3).decode()[4:20] not in shown
    assert not any(
        "binaryData" in each and each["binaryData"]["key.bin"] != "<masked>"
        for each in map(masked, result.manifests)
    )


def test_masking_leaves_what_was_never_encrypted(repo, age_key):
    (body,) = map(masked, rendered(write_encrypted(repo, age_key, CASES["patches"]), key=age_key).manifests)
    container = body["spec"]["template"]["spec"]["containers"][0]
    assert (container["image"], container["env"]) == (
        "example.invalid/image",
        [{"name": "PASSWORD", "value": "<masked>"}],
    )


@pytest.mark.parametrize("scheme", ["git-secret", "git-crypt"])
def test_git_secret_and_git_crypt_files_are_named_as_in_clear(repo, tmp_path, scheme):
    generator = [{"name": "m", "files": ["../app/config", "../app/bytes.bin", "../app/empty"]}]
    overlay = {
        "overlay/kustomization.yaml": kustomization(
            resources=["../app/secret.yaml"], secretGenerator=generator
        )
    }
    clear = Repository(tmp_path / "clear")
    for name, twin in ((scheme, repo), ("clear", clear)):
        shutil.copytree(FIXTURES / name, twin.write(overlay).path, dirs_exist_ok=True)
    assert bodies(rendered(repo, "overlay", key=FIXTURES / "keys")) == kustomize_build(clear.path / "overlay")


@pytest.mark.parametrize("built", [False, True])
def test_a_secret_value_that_is_a_sops_file_is_decrypted(repo, age_key, built):
    data = {
        "a.env": age_key.encrypt("A=1\n", "a.env"),
        "token": age_key.encrypt(b"\xffraw", "token"),
        ".dockerconfigjson": age_key.encrypt("auths: {}\nx: y", "a.yaml"),
        "clear": b"as it is",
    }
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    strings = {"values.yaml": age_key.encrypt("a: b").decode()}
    repo.write({"s.yaml": manifest("v1", "Secret", "s", data=encoded, stringData=strings)})
    if built:
        repo.write({"kustomization.yaml": kustomization(resources=["s.yaml"])})
    (body,) = bodies(rendered(repo, key=age_key))
    assert body["stringData"] == {"values.yaml": "a: b\n"}
    assert {key: base64.b64decode(value) for key, value in body["data"].items()} == {
        "a.env": b"A=1\n",
        "token": b"\xffraw",
        ".dockerconfigjson": b'{\n\t"auths": {},\n\t"x": "y"\n}\n',
        "clear": b"as it is",
    }
    assert "Secret/s: data." in failure(rendered(repo))


def test_what_is_to_stay_encrypted_passes_through_without_a_key(repo, age_key):
    options = annotated("keyhaul.dev/decrypt", "disabled")
    files = {
        "kustomization.yaml": kustomization(
            resources=["s.yaml"], secretGenerator=[{"name": "g", "files": ["a.env"], "options": options}]
        ),
        "s.yaml": Hidden(manifest("example.com/v1", "SopsSecret", "s", stringData={"a": "b"}), SECRET_DATA),
        "a.env": INPUTS["a.env"],
    }
    by_kind = {body["kind"]: body for body in bodies(rendered(write_encrypted(repo, age_key, files)))}
    assert by_kind["SopsSecret"]["stringData"]["a"].startswith("ENC[")
    assert base64.b64decode(by_kind["Secret"]["data"]["a.env"]) == (repo.path / "a.env").read_bytes()


def test_a_generator_input_that_was_cut_short_is_refused(repo, age_key):
    cut = age_key.encrypt("A=1\n", "a.env").partition(b"sops_")[0]
    repo.write(
        {
            "kustomization.yaml": kustomization(secretGenerator=[{"name": "s", "envs": ["a.env"]}]),
            "a.env": cut,
        }
    )
    assert "data.A: the value is still encrypted" in failure(rendered(repo))


def test_unused_files_stay_encrypted_and_have_a_reason(repo, age_key):
    extra = {"forgotten.yaml": PATCH, "docs/a/b.md": "", "charts/app/other-cluster.yaml": Hidden("a: b")}
    result = rendered(write_encrypted(repo, age_key, chart(extra)))
    assert names(result) == ["shop"]
    assert {each.file: each.reason for each in result.skipped} == dict.fromkeys(
        ("docs", "forgotten.yaml"), "kustomization.yaml does not use it"
    )


def test_kustomizations_inside_a_plain_folder_are_built(repo):
    def app(name):
        return under(
            name,
            {
                "kustomization.yaml": kustomization(resources=["a.yaml"], namePrefix=name),
                "a.yaml": config_map("-map"),
            },
        )

    repo.write(
        {
            "a.yaml": config_map("plain"),
            "part/kustomization.yaml": kustomization(kind="Component"),
            **app("one"),
            **app("two"),
        }
    )
    assert names(rendered(repo)) == ["plain", "one-map", "two-map"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("kustomization.yaml", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("Kustomization.YAML", lambda text: text),
    ],
)
def test_files_as_people_save_them(repo, name, save):
    repo.write(
        {name: save(kustomization(resources=["a.yaml"], namePrefix="x-")), "a.yaml": save(config_map("a"))}
    )
    assert names(rendered(repo)) == ["x-a"]


def test_a_base_beside_its_overlay_is_named_and_the_hint_helps(repo):
    repo.write(
        under(
            "base",
            {"web.yaml": config_map("web"), "kustomization.yaml": kustomization(resources=["web.yaml"])},
        )
        | {"shop/kustomization.yaml": kustomization(resources=["../base"])}
    )
    said = failure(rendered(repo))
    assert "defined twice: both base/kustomization.yaml and shop/kustomization.yaml include it" in said
    assert "--path" in said
    assert names(rendered(repo, "shop")) == names(rendered(repo.write({".sourceignore": "base/"}))) == ["web"]
