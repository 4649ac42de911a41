import shutil
from pathlib import Path

from tests.support import flux
from tests.support.argo import application
from tests.support.aws import ROLE, STATIC, InstanceMetadata, refusal, sts_refusal
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul
from tests.support.key_services import copies, with_field
from tests.support.keys import SECRET_DATA
from tests.support.manifests import secret
from tests.support.pgp import gnupg_home
from tests.support.sops import PLAIN
from tests.support.stand_in import SILENCE

FIXTURES = Path(__file__).parents[1] / "fixtures"


def doctor(*arguments, status=0, **options):
    result = keyhaul("doctor", *arguments, "-o", "json", status=status, **options)
    assert "canary" not in result.out + result.err
    assert result.json["ok"] is (status == 0)
    return result.json


def statuses(found):
    return {check["name"]: check["status"] for check in found["checks"]}


def test_lists_each_key_with_its_files_credential_and_steps(aws, with_kms, age_key, repo):
    arn = aws.new_key()
    repo.write(copies(with_kms({"kms": [{"arn": arn, "role": ROLE}], "age": [age_key.recipient]}), 5))
    with InstanceMetadata(hop_limit=1) as metadata:
        found = doctor(repo.path, env=metadata.env)
    age, kms = found["keys"]
    assert (age["status"], age["cause"], len(age["files"])) == ("not-needed", "no-key", 5)
    assert (kms["key"], kms["status"], kms["credential"]) == (arn, "ok", f"instance metadata, as {ROLE}")
    steps = [step["name"] for step in kms["steps"]]
    assert {"an IMDSv2 token", f"AWS STS in eu-west-1 to grant {ROLE}", "AWS KMS in eu-west-1"} <= set(steps)
    assert "hop limit" in found["warnings"][0]["message"]
    assert len(aws.calls("Decrypt")) == 1
    assert statuses(found) == {"source": "ok", "cluster": "not-needed"}


def test_the_text_names_the_hop_limit_and_the_fix(with_kms, repo):
    repo.write(copies(with_kms(role=ROLE), 4))
    with InstanceMetadata(hop_limit=1, v1=False) as metadata:
        told = keyhaul("doctor", repo.path, env=metadata.env, status=1).out
    assert "4: s-0.yaml, s-1.yaml, s-2.yaml, …" in told
    assert "--http-put-response-hop-limit 2" in told
    assert told.endswith("Not ready: 0 of 4 encrypted files have a working key\n")


def test_each_key_gets_its_own_cause(aws, with_kms, repo):
    denied, expired, stuck = (aws.new_key() for _ in range(3))
    repo.write(
        {
            "denied.yaml": with_kms(arn=denied),
            "expired.yaml": with_kms(arn=expired),
            "role-denied.yaml": with_kms(role=ROLE),
            "wrong-context.yaml": with_field(with_kms(context={"app": "shop"}), "app", "blog"),
            "not-found.yaml": with_kms().replace(b"eu-west-1", b"us-east-2"),
            "unreachable.yaml": with_kms(arn=stuck).replace(b"eu-west-1", b"ap-south-1"),
        }
    )
    faults = {
        denied: refusal("AccessDeniedException"),
        expired: refusal("ExpiredTokenException"),
        "AssumeRole": sts_refusal("AccessDenied"),
        "ap-south-1": SILENCE,
    }
    aws.fault = lambda request: next(
        (answer for word, answer in faults.items() if word.encode() in request.body), None
    )
    found = doctor(repo.path, "--key-timeout=4s", env=STATIC, status=1)
    assert [key["files"] for key in found["keys"]] == [[f"{key['cause']}.yaml"] for key in found["keys"]]
    assert all(key["hint"] and key["credential"] == "AWS_ACCESS_KEY_ID" for key in found["keys"])
    unreachable = next(key for key in found["keys"] if key["cause"] == "unreachable")
    assert unreachable["steps"][-1]["name"] == "AWS KMS in ap-south-1"
    assert len(found["unopenedFiles"]) == 6


def test_a_failing_key_matters_only_below_the_threshold(aws, with_kms, age_key, repo):
    groups = [{"age": [age_key.recipient]}, *({"kms": [{"arn": aws.new_key()}]} for _ in range(2))]
    repo.write({"s.yaml": with_kms(*groups, threshold=2)})
    assert [key["status"] for key in doctor(repo.path, env=STATIC)["keys"]] == ["not-needed", "ok", "ok"]
    keys = doctor(repo.path, "--keys", age_key.file, status=1)["keys"]
    assert [(key["status"], key["cause"]) for key in keys] == [
        ("ok", None),
        *[("failed", "no-credentials")] * 2,
    ]


def test_a_locked_pgp_key(sops, repo):
    with gnupg_home() as home:
        key = home.generate("locked", passphrase="sesame")
        hidden = home.encrypt(PLAIN, key)
        repo.write({"s.yaml": sops.encrypt(env=home.env, pgp=key.fingerprint), "t.yaml.secret": hidden})
        found = doctor(repo.path, env=home.env, status=1)
    assert [key["cause"] for key in found["keys"]] == ["locked", "locked"]
    assert statuses(found)["gpg"] == "ok"


def test_a_key_that_cannot_be_read_is_in_the_json_too(tmp_path):
    [error] = doctor(tmp_path, "--keys", tmp_path / "absent", status=1)["errors"]
    assert (error["code"], error["file"]) == ("setup", str(tmp_path / "absent"))


def test_git_crypt_keys():
    found = doctor(FIXTURES / "git-crypt", "--keys", FIXTURES / "keys")
    assert {(key["provider"], key["status"]) for key in found["keys"]} == {("git-crypt", "ok")}
    assert "export-key" in doctor(FIXTURES / "git-crypt", status=1)["keys"][0]["hint"]


def test_only_files_that_the_paths_lead_to_count(age_key, repo):
    encrypted = age_key.encrypt(PLAIN)
    kept = "kind: SopsSecret\napiVersion: isindir.github.com/v1alpha3\nmetadata: {name: a}\ndata: {a: b}\n"
    repo.write(
        {
            **dict.fromkeys(("base/s.yaml", "common/k.yaml", "other/s.yaml", "prod/old/s.yaml"), encrypted),
            "prod/operator.yaml": age_key.encrypt(kept, "f.yaml", *SECRET_DATA),
            "prod/kustomization.yaml": "resources: [../base]\ngenerators: [ksops.yaml]\n",
            "prod/ksops.yaml": "kind: ksops\nsecretFrom: [{files: [key=../common/k.yaml]}]\n",
            ".sourceignore": "old/\n",
        }
    )
    assert doctor(repo.path, "--path", "prod", status=1)["unopenedFiles"] == ["base/s.yaml", "common/k.yaml"]


def test_broken_metadata_and_a_missing_path_are_failures(age_key, repo):
    repo.write({"s.yaml": with_field(age_key.encrypt(PLAIN), "lastmodified", "never")})
    assert doctor(repo.path, status=1)["errors"][0]["file"] == "s.yaml"
    assert statuses(doctor(repo.path, "--path", "absent", status=1))["source"] == "failed"


def test_checks_the_programs_that_the_repository_needs(repo, tmp_path):
    repo.write({"kustomization.yaml": "helmCharts: [{name: shop}]\n"}).commit()
    assert statuses(doctor(repo.url, "--no-cluster")) == dict.fromkeys(
        ("git", "source", "kustomize", "helm"), "ok"
    )
    (tmp_path / "kustomize").symlink_to(shutil.which("kustomize"))
    found = doctor(repo.path, "--no-cluster", env={"PATH": tmp_path}, status=1)
    assert statuses(found) == {"source": "ok", "kustomize": "ok", "helm": "failed"}
    found = doctor("ssh://git@127.0.0.1:9/repo", "--no-cluster", env={"PATH": tmp_path}, status=1)
    assert statuses(found) == dict.fromkeys(("git", "ssh", "source"), "failed")


def test_checks_the_cluster(cluster, repo, tmp_path):
    repo.write({"s.yaml": secret("clear", user="shop")})
    assert "Kubernetes v1." in doctor(repo.path, "--kubeconfig", cluster.kubeconfig)["checks"][-1]["detail"]
    accounts = f"/api/v1/namespaces/{cluster.name}/serviceaccounts"
    cluster.request("POST", accounts, {"metadata": {"name": "idle"}})
    token = cluster.request("POST", f"{accounts}/idle/token", {"spec": {}})["status"]["token"]
    server = {"server": cluster.box.server, "certificate-authority": str(cluster.box.certificate)}
    idle = write_kubeconfig(tmp_path / "idle", server, {"token": token})
    assert "may not get secrets" in doctor(repo.path, "--kubeconfig", idle, status=1)["checks"][-1]["detail"]
    stranger = write_kubeconfig(tmp_path / "stranger", server, {"token": "canary"})
    assert statuses(doctor(repo.path, "--kubeconfig", stranger, status=1))["cluster"] == "failed"


def test_a_helm_release_needs_helm(repo):
    repo.write({"app.yaml": "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\n"})
    assert statuses(doctor(repo.path, "--no-cluster")) == {"source": "ok", "helm": "ok"}


def test_the_folders_that_units_name_count(age_key, repo):
    reached = ["argo/s.yaml", "deep/s.yaml", "part/s.yaml", "values/s.yaml"]
    sources = [{"path": "argo"}, {"chart": "c", "helm": {"valueFiles": ["$ref/values/s.yaml"]}}]
    units = flux.kustomization("a", "./apps") + flux.kustomization("elsewhere", "./")
    repo.write(dict.fromkeys([*reached, "other/s.yaml"], age_key.encrypt(PLAIN)))
    repo.write({"root/all.yaml": units + application(sources=sources) + flux.kustomization("b", "absent")})
    repo.write({"apps/all.yaml": flux.kustomization("deep", "/deep", components=["../part"])})
    report = doctor(repo.path, "--path", "root", status=1)
    assert (report["unopenedFiles"], report["errors"]) == (reached, [])
