"""`keyhaul install` against the real API server. `Pod` does the kubelet's part."""

import base64
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.agent.test_chart import CHART, Pod, as_input
from tests.support.cluster import Cluster
from tests.support.forker import forked
from tests.support.git_servers import https_server, ssh_server
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, secret
from tests.support.tools import call

URL = "https://git.example.invalid/team/deploy.git"
IMAGE = "example.invalid/keyhaul"


@pytest.fixture
def agents(api_server):
    """The agent's namespace, which does not exist yet."""
    place = Cluster(api_server)
    place.name += "-agent"
    return place


def install(agents, *options, source=URL, tag="1", output="json", **how):
    where = ("--kubeconfig", agents.kubeconfig, "--state-namespace", agents.name)
    options += ("--no-check",) if source == URL else ()
    result = forked("install", source, f"--image={IMAGE}:{tag}", *where, "-o", output, *options, **how)
    assert not re.search("AGE-SECRET|PRIVATE KEY|canary", result.out + result.err)
    return result


def results(result):
    return {(each["kind"], each["name"]): each["action"] for each in result.json["objects"]}


def container(agents):
    return agents.get("deployments", "keyhaul")["spec"]["template"]["spec"]["containers"][0]


def private_half(key):
    return key.file.read_text().splitlines()[-1] + "\n"


@contextmanager
def running(agents, folder):
    template = agents.get("deployments", "keyhaul")["spec"]["template"]
    template["metadata"]["name"] = "keyhaul"
    pod = Pod(agents, agents.request("POST", agents.path("pods") + "?dryRun=All", template), folder)
    try:
        yield pod
    finally:
        status = pod.stop()
    assert (status, re.findall(r"(?i).*(?:forbidden|traceback|unexpected ).*", "".join(pod.output))) == (
        0,
        [],
    )


def test_the_agent_syncs_over_ssh_and_then_upgrades_itself(agents, cluster, repo, age_key, tmp_path, home):
    encrypted = age_key.encrypt(secret("db", password="canary-1"), "db.yaml", *SECRET_DATA)
    first = repo.write({"live/db.yaml": encrypted, "other.yaml": config_map("other")}).commit()
    (state := tmp_path / "sshd").mkdir()
    with ssh_server(tmp_path, state) as server:
        (home / ".ssh").mkdir()
        private_host = f"private.example.invalid {(state / 'client.pub').read_text()}"
        (home / ".ssh/known_hosts").write_text(private_host + (state / "known_hosts").read_text())
        call("ssh-keygen", "-H", "-f", home / ".ssh/known_hosts")
        source = server.url("repo")
        options = ("--keys", age_key.file, "--path=live", "--ref=main", "--prune", "-n", cluster.name)
        printed = install(agents, *options, source=source, output="text").out
        (deploy_key,) = re.findall(r"(?m)^ssh-ed25519 \S+$", printed)
        (state / "client.pub").write_text(deploy_key)
        assert len(agents.get("configmaps", "keyhaul")["data"]["known-hosts"].splitlines()) == 1

        def vital():
            secrets = ("keyhaul-default.keys", "keyhaul-default.identity")
            kinds = ("deployments", "serviceaccounts", "configmaps")
            binding = agents.kubectl(
                "get", "clusterrolebinding", f"keyhaul:{agents.name}:keyhaul", "-o", "name"
            )
            return [*map(agents.secret, secrets), *(agents.uid(kind, "keyhaul") for kind in kinds), binding]

        def push(pod, files):
            commit = repo.write(files).commit()
            pod.exec("trigger")
            pod.synced(commit)

        before, template = vital(), agents.get("deployments", "keyhaul")["spec"]["template"]
        assert all(before)
        with running(agents, tmp_path / "mounts") as pod:
            pod.synced(first)
            assert (cluster.secret("db"), cluster.names()) == ({"password": "canary-1"}, [])

            # It needs none of the earlier options, and taking over restarts no pod.
            exported = install(agents, "--export", source=source, output="text").out
            assert "Secret" not in {each["kind"] for each in yaml.safe_load_all(exported)}
            push(pod, {"live/keyhaul.yaml": exported})
            deployment = agents.get("deployments", "keyhaul")
            assert deployment["metadata"]["annotations"]["keyhaul.dev/sync"] == f"{agents.name}/default"
            assert deployment["spec"]["template"] == template

            assert exported.count(f"{IMAGE}:1") == 1
            push(pod, {"live/keyhaul.yaml": exported.replace(f"{IMAGE}:1", f"{IMAGE}:2")})
            assert (container(agents)["image"], vital()) == (f"{IMAGE}:2", before)

            refused = install(agents, source=source, tag="3", status=1)
            assert "add --export" in refused.json["errors"][0]["hint"]
            again = install(agents, *options, source=source, tag="2")
            assert (set(results(again).values()), again.json["deployKey"]) == ({"unchanged"}, deploy_key)

            repo.remove("live/keyhaul.yaml")
            push(pod, {})
            assert (agents.uid("services", "keyhaul"), vital()) == (None, before)

        moved = install(agents, "--path=elsewhere", source=source, tag="2", status=1)
        assert "belongs to another source" in moved.json["errors"][0]["message"]


def test_the_agent_syncs_over_https_with_a_token(agents, cluster, repo, age_key, tmp_path):
    first = repo.write({"a.yaml": config_map("a")}).commit()
    (token := tmp_path / "token").write_text("canary-token\n")
    with https_server(tmp_path, tmp_path, ("deploy", "canary-token")) as server:
        source = server.url("repo", login=False)
        login = (
            "--git-username=deploy",
            f"--git-token-file={token}",
            "--git-ca-file",
            server.env["GIT_SSL_CAINFO"],
        )
        options = (*login, "--keys", age_key.file, "-n", cluster.name)
        done = install(agents, *options, source=source).json
        assert (done["deployKey"], done["warnings"]) == (None, [])
        assert "canary" not in agents.kubectl("get", "deployments,configmaps", "-o", "json")
        with running(agents, tmp_path / "mounts") as pod:
            pod.synced(first)
        assert cluster.names() == ["a"]

        install(agents, "--reset-values", source=source)
        assert "--git-credentials=/etc/keyhaul/git" in container(agents)["args"]

        # The token stays with its own server.
        other = install(agents, status=1).json["errors"][0]
        assert "follows another repository" in other["message"]
        install(agents, "--reset-values", "--chart-set=extraArgs=[--adopt]", *login[2:])
        assert agents.secret("keyhaul-default.git")["password"] == ""


def test_the_keys_are_tried_on_the_repository(agents, repo, age_key, tmp_path):
    other, spare = (AgeKey.generate(tmp_path / name) for name in ("other", "spare"))
    files = {
        f"{folder}/db.yaml": key.encrypt(secret("db", password="canary"), "db.yaml", *SECRET_DATA)
        for folder, key in (("live", age_key), ("staging", other))
    }
    repo.write(files).commit()
    with https_server(tmp_path, tmp_path, tls=False) as server:

        def tried(*options, name="repo", **how):
            ambient = {"SOPS_AGE_KEY_FILE": age_key.file}  # which the pod will not have
            return install(agents, *options, source=server.url(name), env=ambient, **how).json

        def doubts(*options, **how):
            return [each["message"] for each in tried(*options, **how)["warnings"]]

        (refusal,) = tried("--path=live", "--keys", other.file, status=1)["errors"]
        assert refusal["message"] == "these keys open none of the repository's encrypted files"
        assert age_key.recipient in str(refusal["details"])
        assert agents.get("namespaces", agents.name) is None
        assert doubts("--path=live", "--keys", other.file, "--no-check", "--dry-run") == []
        (unread,) = doubts("--keys", other.file, "--dry-run", name="absent")
        assert "cannot be read from here" in unread

        assert doubts("--path=live", "--keys", age_key.file) == []
        # In a rotation the new key opens nothing yet, and the stored one counts.
        assert doubts("--path=live", "--path=staging", "--path=typo", "--keys", spare.file) == [
            "the repository has no such folder yet",
            "the agent's keys do not open 1 of 2 encrypted files",
        ]


def test_confining_takes_away_what_an_unfinished_installation_granted(agents, cluster):
    install(agents)
    agents.kubectl("delete", "deployment", "keyhaul")
    install(agents, f"--chart-set=namespaces=[{cluster.name}]")
    assert f":{agents.name}:" not in agents.kubectl("get", "clusterroles,clusterrolebindings", "-o", "name")


def test_another_call_only_adds_keys_and_keeps_what_was_set(agents, cluster, age_key, tmp_path):
    second, personal = (AgeKey.generate(tmp_path / name) for name in ("second", "personal"))
    (both := tmp_path / "keys.txt").write_text(personal.file.read_text() + second.file.read_text())
    options = ("--keys", age_key.file, "--prune", "--chart-set=replicas=1")

    tried = install(agents, *options, "--dry-run")
    assert agents.get("namespaces", agents.name) is None
    assert results(tried) == results(install(agents, *options))
    assert set(results(tried).values()) == {"created"}
    ambient = {"KEYHAUL_KEYS": personal.file, "SOPS_AGE_KEY_FILE": personal.file}
    assert set(results(install(agents, env=ambient)).values()) == {"unchanged"}

    options = ("--keys", both, "--recipient", second.recipient, f"--chart-set=namespaces=[{cluster.name}]")
    done = install(agents, *options, "--keys", age_key.file, tag="2")
    assert [(each["action"], each["publicKey"]) for each in done.json["keys"]] == [
        ("created", second.recipient),
        ("unchanged", age_key.recipient),
    ]
    assert agents.secret("keyhaul-default.keys") == {
        "age-1": private_half(age_key),
        "age-2": private_half(second),
    }
    assert agents.get("deployments", "keyhaul")["spec"]["replicas"] == 1
    assert ("--prune" in container(agents)["args"], container(agents)["image"]) == (True, f"{IMAGE}:2")
    # Confining the agent takes its rights to the whole cluster away.
    assert f":{agents.name}:" not in agents.kubectl("get", "clusterroles,clusterrolebindings", "-o", "name")

    install(agents, "--reset-values")
    assert "--prune" not in container(agents)["args"]
    assert "--keys=/etc/keyhaul/keys-0" in container(agents)["args"]
    assert len(agents.secret("keyhaul-default.keys")) == 2


def test_a_refusal_comes_before_any_write(cluster, age_key, tmp_path):
    stored = {"sops.vault-token": base64.b64encode(b"old").decode()}
    cluster.request(
        "POST", cluster.path("secrets"), {"metadata": {"name": "keyhaul-default.keys"}, "data": stored}
    )
    (token := tmp_path / "sops.vault-token").write_text("canary-new")

    def refusal(*options):
        message = install(cluster, "--keys", age_key.file, *options, status=1).json["errors"][0]["message"]
        assert cluster.get("secrets", "keyhaul-default.keys")["data"] == stored
        return message

    assert "replaces no key" in refusal("--keys", token)
    assert "does not serve ServiceMonitor" in refusal("--chart-set=serviceMonitor.enabled=true")
    assert "absent-namespace" in refusal("--chart-set=namespaces=[absent-namespace]")
    assert cluster.names("serviceaccounts") == []

    target = ("--kubeconfig", cluster.kubeconfig, "-n", cluster.name)
    call("helm", "install", "keyhaul", CHART, *target, "-f", "-", stdin=as_input({}))
    assert "belongs to the Helm release keyhaul" in refusal()


def test_a_user_who_is_no_master_can_install_beside_another_agent(agents, tmp_path):
    """For such a user, the server reads a binding's role, which a dry run has not made."""
    install(agents)
    config = yaml.safe_load(Path(agents.kubeconfig).read_text())
    config["users"][0]["user"] = {"token": agents.kubectl("create", "token", "keyhaul").strip()}
    agents.kubeconfig = tmp_path / "kubeconfig"
    agents.kubeconfig.write_text(yaml.safe_dump(config))
    done = install(agents, "--name=second", "--chart-set=webhook.secretName=hooks")
    assert results(done)["Deployment", "keyhaul-second"] == "created"
    assert [each["message"] for each in done.json["warnings"]] == [
        "the agent has no decryption key",
        f"the pods wait for the Secret {agents.name}/hooks, which is missing",
    ]
