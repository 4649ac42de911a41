"""Which files `check --recipient` judges."""

import base64

import pytest

from tests.support.check import findings
from tests.support.flux import kustomization
from tests.support.helm import chart_files, release
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.kustomize import under
from tests.support.manifests import manifest, secret


@pytest.fixture
def other(tmp_path):
    return AgeKey.generate(tmp_path / "other.key")


def closed(repo, key, *paths, **options):
    found = findings(repo, *paths, recipients=[key.recipient], **options)
    return [each.file for each in found if each.code == "missing-recipient"]


@pytest.mark.parametrize("has_key", [False, True])
def test_a_path_is_judged_by_the_files_that_it_uses(repo, age_key, other, has_key):
    sealed, values = other.encrypt(secret("db", a="b"), "a.yaml", *SECRET_DATA), other.encrypt("a: b\n")
    chart = {"spec": release_chart(["chart/prod.yaml"])}
    inner = {"c.yaml": base64.b64encode(values).decode()}
    repo.write(under("chart", chart_files() | {"prod.yaml": values, "dev.yaml": values}))
    repo.write(
        {
            "prod/units.yaml": kustomization("apps", "apps/prod") + release(chart=chart),
            "prod/inner.yaml": manifest("v1", "Secret", "inner", data=inner),
            "prod/for-another-tool.yaml": values,
            "apps/prod/kustomization.yaml": "resources: [../base]\n",
            "apps/base/kustomization.yaml": "resources: [db.yaml]\n",
            "apps/base/db.yaml": sealed,
            "apps/dev/db.yaml": sealed,
        }
    )
    used = ["apps/base/db.yaml", "chart/prod.yaml", "prod/inner.yaml"]
    assert closed(repo, age_key, "prod", keys=[other.file] * has_key) == used
    assert closed(repo, other, "prod") == []
    assert {*used, "apps/dev/db.yaml", "chart/dev.yaml"} <= set(closed(repo, age_key))


def release_chart(files):
    source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    return {"chart": "./chart", "sourceRef": source, "valuesFiles": files}


def test_a_file_that_a_unit_opens_with_its_own_key_counts(repo, age_key, other):
    own = secret("keys", {"namespace": "flux-system"}, **{"a.agekey": other.file.read_text()})
    unit = kustomization("apps", "apps", decryption={"provider": "sops", "secretRef": {"name": "keys"}})
    repo.write({"prod/keys.yaml": age_key.encrypt(own, "a.yaml", *SECRET_DATA), "prod/unit.yaml": unit})
    repo.write({"apps/db.yaml": other.encrypt(secret("db", a="b"), "a.yaml", *SECRET_DATA)})
    assert closed(repo, age_key, "prod", keys=[age_key.file]) == ["apps/db.yaml"]
