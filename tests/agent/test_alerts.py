"""Flux's Alerts, Providers and Receivers, through a running agent."""

import hashlib
import hmac
import json

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.agent import brisk_agent
from tests.support.cluster import Cluster
from tests.support.git_servers import https_server
from tests.support.gitea import running_gitea
from tests.support.helm import released, source
from tests.support.inbox import alert, every, hook_path, provider, receiver, running_inbox
from tests.support.keys import SECRET_DATA
from tests.support.logins import PrivateRegistry
from tests.support.manifests import config_map, manifest, secret
from tests.support.relay import running
from tests.support.repository import Repository
from tests.support.resource_sets import OPERATOR, marked, resource_set
from tests.support.stand_in import Answer
from tests.support.tenants import allow, git_source, named
from tests.support.trees import folders, kustomization

POLLING = ("--path=root", "--git-poll-interval=1s", "--sync-interval=1h")
ONLY_WEBHOOKS = ("--path=root", "--git-poll-interval=1h", "--sync-interval=1h")
BROKEN = "kind: [\n"
ROOT = {"kind": "Kustomization", "name": "flux-system", "namespace": "flux-system"}


@pytest.fixture
def inbox():
    with running_inbox() as server:
        yield server


def told(inbox, path):
    return [(each["involvedObject"]["name"], each["reason"]) for each in inbox.at(path)]


def generic(inbox, name, *sources, metadata=None, **spec):
    address = f"{inbox.url}/{name}"
    return provider(name, metadata=metadata, address=address) + alert(
        name, *sources, metadata=metadata, **spec
    )


def test_alerts_tell_what_is_new_and_nothing_twice(repo, cluster, age_key, inbox):
    units = every("Kustomization")
    marks = {"labels": {"team": "a"}, "annotations": {"event.toolkit.fluxcd.io/owner": "ada", "other": "x"}}
    root = [
        kustomization("apps", marks),
        kustomization("alerts", postBuild={"substituteFrom": [{"kind": "Secret", "name": "signing"}]}),
        provider("signed", "generic-hmac", secretRef={"name": "signing"}),
        alert(
            "signed", {"kind": "Kustomization", "name": "apps"}, summary="prod", eventMetadata={"env": "p"}
        ),
        provider("slow", address=f"{inbox.url}/hangs/T0KEN", timeout="1s") + alert("slow", units),
        generic(
            inbox, "labelled", every("Kustomization", matchLabels={"team": "a"}), exclusionList=["^Recon"]
        ),
        generic(inbox, "suspended", units, suspend=True),
        generic(inbox, "releases", every("HelmRelease")),
        generic(inbox, "sources", every("GitRepository", namespace="flux-system")),
        generic(inbox, "root", ROOT, inclusionList=["finished"]),
    ]
    signing = secret("signing", address=f"{inbox.url}/signed", token="canary-77aa", headers="X-Team: a")
    watching = generic(inbox, "errors", units, eventSeverity="error", summary="${token}")
    first = repo.write(
        folders(root="".join(root), apps=config_map("a"), alerts=watching)
        | released("web")
        | {"root/signing.yaml": age_key.encrypt(signing, "a.yaml", *SECRET_DATA)}
    ).commit()
    options = (*POLLING, "--keys", age_key.file, "--ref=main")
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(first)
        agent.until(
            lambda: len(inbox.at("/signed")) == 2 and all(map(inbox.at, ("/releases", "/sources", "/root")))
        )
        applied, finished = inbox.at("/signed")
        assert applied["message"] == f"ConfigMap/{cluster.name}/a created"
        assert (applied["severity"], applied["reason"]) == ("info", "Progressing")
        assert applied["reportingController"] == "kustomize-controller"
        metadata = {"revision": f"main@sha1:{first}", "owner": "ada", "summary": "prod", "env": "p"}
        assert (applied["metadata"], finished["metadata"]) == (
            metadata,
            metadata | {"commit_status": "update"},
        )
        sent = next(each for each in inbox.requests if each.path == "/signed")
        signature = "sha256=" + hmac.digest(b"canary-77aa", sent.body, "sha256").hex()
        assert (sent.headers["X-Signature"], sent.headers["X-Team"]) == (signature, "a")
        assert told(inbox, "/releases") == [("web", "InstallSucceeded")]
        assert inbox.at("/releases")[0]["metadata"]["revision"] == "1.0.0"
        assert told(inbox, "/sources") == [("flux-system", "NewArtifact")]

        second = repo.write(folders(alerts=BROKEN)).commit()
        (failure,) = agent.until(lambda: inbox.at("/errors"))
        assert (failure["involvedObject"]["name"], failure["reason"]) == ("alerts", "BuildFailed")
        assert failure["metadata"]["revision"] == f"main@sha1:{second}"
        assert "alerts/all.yaml" in failure["message"]
        agent.until(lambda: len(inbox.at("/signed")) == 3 and len(inbox.at("/sources")) == 2)
        warning = agent.until(lambda: [w for w in agent.status()["warnings"] if w["code"] == "notification"])
        assert (warning[0]["file"], warning[0]["message"]) == ("root/all.yaml", "no answer within 1 s")
        assert 'keyhaul_notifications_total{result="retried"}' in agent.get("/metrics")[1]
        shown = "".join(agent.output) + json.dumps([agent.status(), [each.json for each in inbox.requests]])
        assert "canary-77aa" not in shown
        assert "T0KEN" not in shown
    assert told(inbox, "/labelled") == [("apps", "Progressing")]
    assert not inbox.at("/suspended")

    inbox.requests.clear()
    with brisk_agent(cluster, repo, *options) as agent:
        agent.reaches(state="failed", revision=second, syncing=False)
        third = repo.write(folders(apps=BROKEN)).commit()
        agent.until(lambda: len(inbox.at("/errors")) >= 2 and inbox.at("/signed") and inbox.at("/sources"))
    revisions = {each.json["metadata"]["revision"] for each in inbox.requests if "hangs" not in each.path}
    assert revisions == {f"main@sha1:{third}"}
    assert sorted(told(inbox, "/errors")) == [("alerts", "BuildFailed"), ("apps", "BuildFailed")]


def test_a_tenant_hears_and_reads_only_its_own(repo, cluster, inbox):
    other = Cluster(cluster.box)
    there = {"namespace": other.name}
    other.kubectl("create", "secret", "generic", "live", f"--from-literal=address={inbox.url}/platform")
    allow(cluster, "team", "configmaps", "secrets")
    everything = every("Kustomization"), every("Kustomization", **there)
    root = kustomization("team", serviceAccountName="team") + kustomization("infra", there)
    root += provider("all", metadata=there, secretRef={"name": "live"})
    root += alert(
        "all", *(every("Kustomization", namespace=each.name) for each in (cluster, other)), metadata=there
    )
    team = generic(inbox, "own", *everything) + generic(inbox, "abroad", *everything, metadata=there)
    tip = repo.write(folders(root=root, team=team, infra=config_map("a"))).commit()
    with brisk_agent(cluster, repo, *POLLING) as agent:
        agent.synced(tip)
        agent.until(lambda: len(inbox.at("/platform")) == 3 and inbox.at("/own"))
        warnings = {each["object"] for each in agent.status()["warnings"] if each["code"] == "notification"}
    assert {name for name, _ in told(inbox, "/platform")} == {"team", "infra"}
    assert {each["involvedObject"]["name"] for each in inbox.at("/own")} == {"team"}
    assert not inbox.at("/abroad")
    assert warnings == {
        f"Alert/{cluster.name}/own",
        f"Alert/{other.name}/abroad",
        f"Provider/{other.name}/abroad",
    }


def test_a_lasting_failure_is_told_again_and_its_end_resolves_the_incident(repo, cluster, inbox):
    root = kustomization("apps") + provider("page", "pagerduty", address=inbox.url, channel="key")
    repo.write(folders(root=root + alert("page", every("Kustomization")), apps=BROKEN)).commit()
    prelude = "from keyhaul.agent.alerts import news\nnews.REPEAT_SECONDS = 0"
    with brisk_agent(cluster, repo, *POLLING, prelude=prelude) as agent:
        agent.until(lambda: len(inbox.at("/v2/enqueue")) >= 2)
        repo.write(folders(apps=config_map("a"))).commit()
        agent.until(lambda: inbox.at("/v2/change/enqueue"))
    *earlier, last = inbox.at("/v2/enqueue")
    assert last["event_action"] == "resolve"
    assert {(each["event_action"], each["dedup_key"]) for each in earlier} == {("trigger", last["dedup_key"])}


def test_a_dry_run_tells_nobody(repo, cluster, inbox):
    tip = repo.write(folders(root=generic(inbox, "all", ROOT) + config_map("a"))).commit()
    with brisk_agent(cluster, repo, *POLLING, "--dry-run") as agent:
        agent.synced(tip)
    assert inbox.requests == []


def test_gitea_starts_a_sync_through_a_standby_and_gets_statuses(repo, cluster, programs):
    with running_gitea(programs) as gitea:
        remote = gitea.repository()
        pull_request = remote.open_pull_request("change")["number"]
        cluster.kubectl("create", "secret", "generic", "api", f"--from-literal=token={gitea.token}")
        apps, api = (
            {"kind": "Kustomization", "name": "apps"},
            {"address": remote.url, "secretRef": {"name": "api"}},
        )
        root = [
            kustomization(
                "apps", {"annotations": {"event.toolkit.fluxcd.io/change_request": str(pull_request)}}
            ),
            provider("status", "gitea", **api) + alert("status", apps),
            provider("named", "gitea", commitStatusExpr="'prod/' + event.involvedObject.name", **api),
            alert("named", apps),
            provider("comment", "giteapullrequestcomment", **api) + alert("comment", apps),
            secret("hook", token="hook-5d")
            + receiver("push", "github", named("flux-system"), events=["push"]),
        ]
        repo.write(folders(root="".join(root), apps=config_map("a"))).commit()
        first, path = remote.push(repo.path), hook_path("hook-5d", "push", cluster.name)

        def statuses(commit):
            found = remote.statuses(commit)
            return len(found) == 2 and sorted((s["context"], s["status"], s["description"]) for s in found)

        with brisk_agent(cluster, remote.clone_url, *ONLY_WEBHOOKS) as leader:
            default, by_expression = leader.until(lambda: statuses(first))
            assert default[0].startswith("kustomization/apps/")
            assert by_expression == ("prod/apps", "success", "reconciliation succeeded")
            hook = remote.add_webhook(leader.url + path, "hook-5d")
            repo.write(folders(apps=BROKEN)).commit()
            second = remote.push(repo.path)
            assert leader.until(lambda: statuses(second))[0] == (default[0], "failure", "build failed")

            def comments():
                return [each["body"] for each in remote.api("GET", f"/issues/{pull_request}/comments")]

            leader.until(lambda: "apps/all.yaml" in "".join(comments()))
            assert len(comments()) == 1
            remote.api("DELETE", f"/hooks/{hook['id']}")
            with brisk_agent(cluster, remote.clone_url, *ONLY_WEBHOOKS) as standby:
                standby.reaches(role="standby")
                assert standby.post(path, b"{}", {"X-GitHub-Event": "push"})[0] == 400
                assert standby.post("/hook/" + "0" * 64, b"{}", {})[0] == 404
                remote.add_webhook(standby.url + path, "hook-5d")
                repo.write(folders(apps=config_map("b"))).commit()
                third = remote.push(repo.path)
                assert leader.until(lambda: statuses(third))[0] == default


def test_a_receiver_fetches_what_it_names_and_a_source_tells_of_its_outage(repo, cluster, tmp_path, inbox):
    other = Repository(tmp_path / "other")
    other.write(folders(apps=config_map("a"))).commit()
    with https_server(tmp_path, tmp_path, None, tls=False) as server:
        root = git_source("other", server.url("other"), interval="1h") + kustomization(
            "apps", sourceRef=named("other")
        )
        root += secret("hook", token="t") + generic(inbox, "sources", named("other"))
        root += receiver("push", "generic", named("other"), resourceFilter="req.name == res.metadata.name")
        tip, path = repo.write(folders(root=root)).commit(), hook_path("t", "push", cluster.name)
        with brisk_agent(cluster, repo, *ONLY_WEBHOOKS) as agent:

            def push(name):
                return agent.post(path, json.dumps({"name": name}), {"Content-Type": "application/json"})

            agent.synced(tip)
            agent.until(lambda: inbox.at("/sources"))
            newest = other.write(folders(apps=config_map("b"))).commit()
            assert push("third") == (200, "no resource matches; nothing was started\n")
            assert push("other") == (200, "fetching\n")
            agent.until(lambda: len(inbox.at("/sources")) == 2)
            assert inbox.at("/sources")[1]["metadata"] == {"revision": f"main@sha1:{newest}"}
            assert "b" in cluster.names()
            server.fault = lambda _: 503
            push("other")
            agent.until(lambda: len(inbox.at("/sources")) == 3)
            server.fault = lambda _: None
            agent.until(lambda: len(inbox.at("/sources")) == 4)
    assert [reason for _, reason in told(inbox, "/sources")[2:]] == ["GitOperationFailed", "Succeeded"]


def test_a_receiver_asks_an_input_provider_which_tells_of_its_outage(repo, cluster, inbox):
    branches = {"kind": "ResourceSetInputProvider", "name": "branches"}
    with running_inbox() as host:
        host.answer = working = lambda _: (200, [])
        spec = {"type": "GitHubBranch", "url": f"{host.url}/o/r"}
        root = manifest(f"{OPERATOR}/v1", *branches.values(), marked(reconcileEvery="1h"), spec=spec)
        root += resource_set("previews", config_map("<< inputs.branch >>"), inputsFrom=[branches])
        root += secret("hook", token="t\n") + receiver("push", "generic", branches)
        root += secret("saved-on-windows", address=f"\ufeff{inbox.url}/inputs\r\n")
        root += provider("inputs", secretRef={"name": "saved-on-windows"}) + alert("inputs", branches)
        tip, path = repo.write(folders(root=root)).commit(), hook_path("t\n", "push", cluster.name)
        with brisk_agent(cluster, repo, *ONLY_WEBHOOKS) as agent:
            agent.synced(tip)
            host.answer = lambda _: (401, {})
            agent.until(lambda: agent.post(path, b"", {})[0] == 200)
            agent.until(lambda: inbox.at("/inputs"))
            host.answer = working
            assert agent.post(path, b"", {})[0] == 200
            agent.until(lambda: len(inbox.at("/inputs")) == 2)
    assert told(inbox, "/inputs") == [("branches", "ReconciliationFailed"), ("branches", "Succeeded")]


def test_an_agent_that_starts_without_git_tells_the_last_alerts(repo, cluster, tmp_path, inbox):
    root = generic(inbox, "git", named("flux-system", namespace="flux-system"))
    root += generic(inbox, "refused", ROOT, eventSeverity="error")
    repo.write(folders(root=root)).commit()
    with https_server(tmp_path, tmp_path, None, tls=False) as server:
        with brisk_agent(cluster, server.url("repo"), *POLLING) as agent:
            agent.until(lambda: inbox.at("/git"))
        server.fault = lambda _: 503
        with brisk_agent(cluster, server.url("repo"), *POLLING) as agent:
            agent.until(lambda: len(inbox.at("/git")) == 2)
            server.fault = lambda _: None
            agent.until(lambda: len(inbox.at("/git")) == 3)
    assert [reason for _, reason in told(inbox, "/git")] == ["NewArtifact", "GitOperationFailed", "Succeeded"]
    assert not inbox.at("/refused")


def test_a_hanging_webhook_holds_up_no_pass(repo, cluster, tmp_path, inbox):
    (url := tmp_path / "url").write_text(f"{inbox.url}/hangs")
    repo.write(folders(root=BROKEN)).commit()
    prelude = "from keyhaul.agent import notify\nnotify.DEADLINE_SECONDS = 600"
    with brisk_agent(cluster, repo, *POLLING, "--notify-url-file", url, prelude=prelude) as agent:
        agent.until(lambda: inbox.requests)
        agent.synced(repo.write(folders(root=config_map("a"))).commit())
    assert [each["event"] for each in inbox.at("/hangs")] == ["failed"]


def test_an_artifact_gives_its_commit_a_status_as_a_github_app(repo, cluster, inbox):
    commit, key = "c" * 40, rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    app = {"githubAppID": "1", "githubAppInstallationID": "2", "githubAppBaseURL": inbox.url}
    inbox.answer = lambda _: (201, {"token": "minted"})
    with running(_Registry()) as registry:
        url = f"oci://{registry.host}/fleet"
        root = source("OCIRepository", url, "fleet", insecure=True, ref={"tag": "latest"})
        root += kustomization("apps", path="./", sourceRef={"kind": "OCIRepository", "name": "fleet"})
        root += secret("app", githubAppPrivateKey=pem, **app) + generic(inbox, "all", every("Kustomization"))
        root += provider("status", "github", address=f"{inbox.url}/o/r", secretRef={"name": "app"})
        repo.write(folders(root=root + alert("status", every("Kustomization")))).commit()
        path = f"/api/v3/repos/o/r/statuses/{commit}"
        with brisk_agent(cluster, repo, *POLLING) as agent:
            agent.until(lambda: inbox.at(path) and inbox.at("/all"))
    (status,) = [each for each in inbox.requests if each.path == path]
    assert (status.json["state"], status.headers["Authorization"]) == ("success", "Bearer minted")
    metadata = inbox.at("/all")[0]["metadata"]
    assert metadata["originRevision"] == f"main@sha1:{commit}"
    assert metadata["revision"] == f"latest@sha256:{hashlib.sha256(registry.layer).hexdigest()}"


class _Registry(PrivateRegistry):
    def answer(self, request):
        if "/manifests/" not in request.path:
            return super().answer(request)
        layer = {"mediaType": self.media_type, "digest": f"sha256:{hashlib.sha256(self.layer).hexdigest()}"}
        annotations = {"org.opencontainers.image.revision": f"main@sha1:{'c' * 40}"}
        return Answer({"layers": [layer], "annotations": annotations})
