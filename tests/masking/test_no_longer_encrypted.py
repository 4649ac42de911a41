"""What `diff --base` says when a secret loses its encryption, or has no key at hand."""

import pytest

from keyhaul.secrets.git_crypt import MAGIC
from tests.support import argo
from tests.support.forker import forked
from tests.support.helm import BOOTSTRAP, release
from tests.support.kustomize import CANARY
from tests.support.manifests import config_map


@pytest.mark.parametrize("has_key", [True, False])
def test_a_value_that_a_narrower_rule_leaves_in_clear_is_reported(repo, age_key, has_key):
    text = config_map("a", password=CANARY, token="t")
    repo.write(
        {"a.yaml": age_key.encrypt(text, "a.yaml", "--encrypted-regex", "^(password|token)$")}
    ).commit()
    repo.write({"a.yaml": age_key.encrypt(text, "a.yaml", "--encrypted-regex", "^token$")})
    said = forked(
        "diff", repo.path, "--base=HEAD", *(("--keys", age_key.file) if has_key else ()), status=1
    ).out
    assert ("a.yaml: no longer encrypted: data.password\n" in said, CANARY in said) == (True, False)


@pytest.mark.parametrize("kind", ["HelmRelease", "Application"])
def test_a_chart_that_needs_an_unopened_file_fails_no_diff(repo, kind):
    def declare(colour):
        if kind == "Application":
            helm = {"valueFiles": ["secrets.yaml"], "valuesObject": {"colour": colour}}
            return {"root/a.yaml": argo.application(source={"helm": helm})}
        chart = {"chart": "./app", "sourceRef": BOOTSTRAP, "valuesFiles": ["app/secrets.yaml"]}
        return {"root/a.yaml": release(chart={"spec": chart}, values={"colour": colour})}

    files = {
        "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "app/secrets.yaml": MAGIC + bytes(40),
    }
    files["app/templates/a.yaml"] = '{{ required "it is required" .Values.password }}'
    repo.write(files | declare("red")).commit()
    repo.git("remote", "add", "origin", argo.URL)
    result = forked(
        "diff", repo.write(declare("blue")).path, "--path=root", "--base=HEAD", "--no-keys", status=1
    )
    assert "the chart's objects are not compared" in result.err
