"""The agent on 1,000 encrypted files: after a webhook, at rest, over time, and in a handover."""

import os
import re
import signal
import time
from unittest import mock

from bench.cold_sync import SECRETS
from bench.fixtures import Cluster, changes_to, encrypted_secrets, megabytes, running_agent
from bench.timing import Comparison, Figure, Series
from keyhaul.kube.sandbox import sandbox
from tests.support.aws import STATIC, Aws, moto_server
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, secret
from tests.support.repository import Repository
from tests.support.tools import call

HOOK = "a-secret-for-the-webhook"
KMS_FILES, EARLY, LATE = 10, 50, 500


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    repo = encrypted_secrets(folder / "repo", key.recipient, SECRETS)
    (hook := folder / "hook").write_text(HOOK)
    options = ("--keys", key.file, "--webhook-secret-file", hook, "--prune", "--git-poll-interval=1h")
    with sandbox() as box:
        yield _webhook(box, folder, repo, key, options, rounds)
        yield _handover(Cluster(box), repo, options)
        with moto_server() as port, Aws(port) as aws, mock.patch.dict(os.environ, aws.env | STATIC):
            yield from _at_rest(Cluster(box), repo, key, aws, options)


def _change(repo, key, password):
    return repo.write(
        {"s-7.yaml": key.encrypt(secret("s-7", password=password), "s.yaml", *SECRET_DATA)}
    ).commit()


def _webhook(box, folder, repo, key, options, rounds):
    cold, live = Series("a cold keyhaul sync"), Series("from the webhook until the Secret changes")
    cluster = Cluster(box)
    with running_agent(cluster, repo, *options, "--sync-interval=1h") as agent:
        agent.synced(repo.git("rev-parse", "HEAD"))
        for number in range(rounds):
            empty = Cluster(box)
            with cold.timed():
                empty.sync(repo.url, "--keys", key.file, env={"KEYHAUL_CACHE_DIR": folder / empty.name})
            revision = _change(repo, key, f"changed-{number}")
            with changes_to(cluster, "secrets", "s-7") as next_version:
                time.sleep(1)
                with live.timed():
                    agent.push(HOOK)
                    next_version()
            assert cluster.secret("s-7") == {"password": f"changed-{number}"}
            agent.synced(revision)
    return Comparison(f"From a webhook until one of {SECRETS:,} files is live", live, cold, at_most=0.1)


def _handover(cluster, repo, options):
    with running_agent(cluster, repo, *options) as leader:
        leader.synced(repo.git("rev-parse", "HEAD"))
        with running_agent(cluster, repo, *options) as standby:
            standby.reaches(role="standby")
            revision = repo.write({"after.yaml": config_map("after")}).commit()
            killed = time.monotonic()
            leader.stop(signal.SIGKILL)
            standby.synced(revision)
            return Figure(
                "Seconds from killing the leader until the standby has synced", time.monotonic() - killed, 20
            )


def _at_rest(cluster, repo: Repository, key, aws, options):
    arn = aws.new_key()
    for number in range(KMS_FILES):
        text, name = secret(f"kms-{number}", password="kms").encode(), f"kms-{number}.yaml"
        repo.write(
            {
                name: call(
                    "sops", "encrypt", "--kms", arn, "--filename-override", name, stdin=text, cwd=repo.path
                )
            }
        )
    revision = repo.commit()
    with running_agent(cluster, repo, *options, "--sync-interval=10ms") as agent:
        agent.synced(revision)

        def after(passes):
            while _passes(agent) < passes:
                time.sleep(0.2)
            return megabytes(agent.process.pid, "VmRSS")

        before, calls = _versions(cluster), len(aws.requests)
        assert calls >= KMS_FILES
        after(EARLY // 2)
        yield Figure("Objects written by idle passes", len(_versions(cluster) - before), 0)
        yield Figure("Key-service calls by idle passes", len(aws.requests) - calls, 0)
        sizes = {}
        for passes in range(EARLY // 2, LATE + 1, 5):
            sizes[passes] = after(passes)
            _change(repo, key, f"at-{passes}")
        assert agent.status()["state"] == "synced"
    yield Figure(
        f"Memory after {LATE} passes, over {sizes[EARLY]:.0f} MB after {EARLY}",
        sizes[LATE] / sizes[EARLY],
        1.1,
    )


def _passes(agent):
    return sum(
        map(
            float,
            re.findall(r"(?m)^flux_daemon_sync_duration_seconds_count\S* (\S+)", agent.get("/metrics")[1]),
        )
    )


def _versions(cluster):
    return {
        each["metadata"]["resourceVersion"]
        for each in cluster.request("GET", cluster.path("secrets"))["items"]
    }
