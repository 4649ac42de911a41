"""When the operator's identity at a key service is lent to a tenant's repository."""

import pytest

from tests.support.command import keyhaul
from tests.support.manifests import secret
from tests.support.repository import Repository
from tests.support.tenants import controller, named
from tests.support.trees import folders, kustomization

SOPS = {"provider": "sops"}


@pytest.mark.parametrize(
    ("flux", "spec", "is_lent"),
    [
        (controller(), {"decryption": SOPS}, True),
        (controller(), {}, False),
        (controller(), {"decryption": {**SOPS, "serviceAccountName": "team"}}, False),
        (controller("--default-decryption-service-account", "default"), {"decryption": SOPS}, False),
    ],
    ids=range(4),
)
def test_only_where_the_controller_would_use_its_own(
    aws, with_kms, setenv, repo, tmp_path, flux, spec, is_lent
):
    theirs = Repository(tmp_path / "theirs").write(
        {"team/a.yaml": with_kms(content=secret("db", a="b").encode())}
    )
    repo.write(
        folders(
            root=flux + kustomization("team", sourceRef=named("theirs"), serviceAccountName="team", **spec)
        )
    )
    setenv(AWS_ACCESS_KEY_ID="AKIAOPERATOR", AWS_SECRET_ACCESS_KEY="x")
    aws.requests.clear()
    keyhaul(
        "render", repo.path, "--path", "root", "--source", f"theirs={theirs.path}", status=0 if is_lent else 1
    )
    assert bool(aws.requests) == is_lent
