"""A random secret passes through random chains of Helm's functions, in each kind of chart."""

import random
import string

import pytest
import yaml

from keyhaul.masking.decoys import decoy
from keyhaul.redact import MASK
from keyhaul.yamlio.objects import load_yaml
from tests.robustness.fuzzing import SCALE, SEED
from tests.support import argo
from tests.support.forker import forked
from tests.support.helm import VALUES_ONLY, release
from tests.support.kustomize import kustomization
from tests.support.manifests import config_map, secret
from tests.support.repository import Repository
from tests.support.tools import call

FUNCTIONS = [
    *("upper", "lower", "title", "swapcase", "untitle", "snakecase", "kebabcase", "camelcase", "nospace"),
    *("b64enc", "b32enc", "sha1sum", "sha256sum", "adler32sum", "urlquery", "toJson", "toYaml", "squote"),
    *("trunc 7", "trunc -7", "substr 1 9", "repeat 2", "abbrev 9", "wrap 4", "indent 1", "initials"),
    *(
        'replace "a" "_"',
        'printf "x%sy"',
        'printf "%x"',
        'cat "-p"',
        'trimAll "0123456789"',
        "len | toString",
    ),
    *('splitList "" | join "."', 'splitList "" | reverse | join ""', 'splitList "" | sortAlpha | join ""'),
    *('regexFind "[A-Za-z]+"', 'derivePassword 1 "long" "a" "b"'),
]
CHAINS = 30
KINDS = ["values", "valuesFrom", "valueFiles", "parameter", "helmCharts", "ApplicationSet", ".flux.yaml"]


def random_secret(chance):
    letters = string.ascii_letters + string.digits + "-_.+/"
    return (
        chance.choice(string.ascii_letters)
        + "".join(chance.choices(letters, k=chance.choice([3, 11, 39])))
        + "7"
    )


def chart(chains, last=""):
    fields = "".join(
        f"  k{index}: {{{{ .Values.password | {each} | quote }}}}\n" for index, each in enumerate(chains)
    )
    keyed = f'  {{{{ .Values.password | {chains[0]} | sha1sum | printf "k%s" }}}}: a\n'
    start = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: "
    out = f"{start}out\ndata:\n  public: shown-as-it-is\n{fields}"
    return {
        "chart/Chart.yaml": "apiVersion: v2\nname: chart\nversion: 1.0.0\n",
        "chart/templates/a.yaml": f"{out}{start}keyed\ndata:\n{keyed}{last}",
    }


def declare(kind, password, key, namespace):
    def sealed(text, name="a.yaml"):
        return key.encrypt(text, name, "--encrypted-regex", "^(password|value|stringData)$")

    values, place = yaml.safe_dump({"password": password}), argo.HERE | {"namespace": namespace}
    if kind == "values":
        return {"root/a.yaml": key.encrypt(release(values={"password": password}), "a.yaml", *VALUES_ONLY)}
    if kind == "valuesFrom":
        named = release(valuesFrom=[{"kind": "Secret", "name": "values"}])
        return {"root/a.yaml": named, "root/b.yaml": sealed(secret("values", **{"values.yaml": values}))}
    if kind == "helmCharts":
        listed = [{"name": "chart", "releaseName": "app", "valuesFile": "values.yaml"}]
        built = kustomization(helmCharts=listed, helmGlobals={"chartHome": ".."})
        return {"root/kustomization.yaml": built, "root/values.yaml": sealed(values)}
    if kind == ".flux.yaml":
        command = "sops -d values.yaml | helm template app ../chart -f -"
        config = {"version": 1, "commandUpdated": {"generators": [{"command": command}]}}
        return {"root/.flux.yaml": yaml.safe_dump(config), "root/values.yaml": sealed(values)}
    if kind == "valueFiles":
        source = {"path": "chart", "helm": {"valueFiles": ["../values.yaml"]}}
        return {
            "root/a.yaml": argo.application("app", source, destination=place),
            "values.yaml": sealed(values),
        }
    value = password if kind == "parameter" else "{{ password }}"
    source = {"path": "chart", "helm": {"parameters": [{"name": "password", "value": value}]}}
    if kind == "parameter":
        return {"root/a.yaml": sealed(argo.application("app", source, destination=place))}
    generated = argo.application_set([{"list": {"elements": [{"password": password}]}}], "app", source)
    return {"root/a.yaml": key.encrypt(generated.replace("shop", namespace), "a.yaml", *VALUES_ONLY)}


def by_helm(tmp_path, chains, password):
    folder = Repository(tmp_path / "plain").write(chart(chains)).path / "chart"
    printed = call(
        "helm", "template", folder, "-f", "-", stdin=yaml.safe_dump({"password": password}).encode()
    )
    data = {each["metadata"]["name"]: each["data"] for each in load_yaml(printed)}
    return data["out"] | {"key": next(iter(data["keyed"]))}


@pytest.mark.parametrize("round_", range(max(1, round(SCALE))))
@pytest.mark.parametrize("kind", KINDS)
def test_no_command_shows_what_a_chart_makes_of_a_secret(cluster, repo, age_key, tmp_path, kind, round_):
    chance = random.Random(f"{SEED} {kind} {round_}")
    chains = [" | ".join(chance.choices(FUNCTIONS, k=chance.randint(1, 4))) for _ in range(CHAINS)]
    old, new = random_secret(chance), random_secret(chance)
    made = {each: by_helm(tmp_path, chains, each) for each in (old, new, decoy(old), decoy(new))}
    harmless = {*made[decoy(old)].values(), *made[decoy(new)].values()}
    # A shorter text may be in any output by chance. In `render`, each field is looked at.
    forbidden = {old, new} | {text for each in (old, new) for text in made[each].values() if len(text) > 5}
    common = ("--path", "root", "--keys", age_key.file, "--manifest-generation")
    repo.write({"root/.keep": ""}).commit()
    repo.git("remote", "add", "origin", argo.URL)

    def check(result):
        assert [each for each in forbidden - harmless if each in result.out + result.err] == [], (
            SEED,
            chains,
        )
        return result

    repo.write(chart(chains) | declare(kind, old, age_key, cluster.name)).commit()
    for options in (("--base", "HEAD~"), ("--base", "HEAD~", "-o", "markdown")):
        assert "shown-as-it-is" in check(forked("diff", repo.path, *common, *options, status=1)).out
    assert "shown-as-it-is" in check(cluster.diff(repo, *common, status=1)).out
    check(cluster.sync(repo, *common))
    assert cluster.get("configmaps", "out")["data"].items() <= made[old].items()

    repo.write(declare(kind, new, age_key, cluster.name))
    printed = load_yaml(check(forked("render", repo.path, *common, "--expand-charts")).raw)
    (shown,) = [each["data"] for each in printed if each["metadata"]["name"] == "out"]
    for name, text in shown.items():
        is_public = made[new][name] in ("", made[decoy(new)][name])
        # A command gets other decoys, which need no key.
        assert text in (([made[new][name]] + [MASK] * (kind == ".flux.yaml")) if is_public else [MASK]), (
            SEED,
            name,
        )
    assert shown["public"] == "shown-as-it-is"
    assert "data.k" in check(forked("diff", repo.path, *common, "--base", "HEAD", status=1)).out
    assert "data.k" in check(cluster.diff(repo, *common, status=1)).out

    everything = " ".join(f"(.Values.password | {each})" for each in chains)
    label = config_map("bad", {"labels": {"a": "LABEL"}}).replace(
        "LABEL", f'{{{{ .Values.password | {chains[1]} | cat "!" | quote }}}}'
    )
    for failing in (f"{{{{ fail (cat {everything}) }}}}", label):
        failed = check(cluster.sync(repo.write(chart(chains, failing)), *common, status=1))
        assert ("Invalid value" if failing == label else "templates/a.yaml:") in failed.err
        check(cluster.status("--verbose", status=None))
