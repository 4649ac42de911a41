"""What each type of provider exports, and that an incomplete answer is never taken for a list."""

import base64
import json
import tarfile
import time
from datetime import datetime

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from keyhaul.build.problems import OfflineError
from keyhaul.dialects.operator.schedule import Schedule, ScheduleSpec
from keyhaul.errors import InputError, KeyhaulError, SourceError, UnavailableError
from keyhaul.programs.catalog import find
from keyhaul.source.inputs.hosts import api_of
from tests.previews.providers import TOKEN, Host, exported, provider, pull_request
from tests.support import helm
from tests.support.manifests import manifest, secret
from tests.support.stand_in import RESET, Answer, private_pem, self_signed
from tests.support.tools import call

GITHUB, GITLAB = "/api/v3/repos/shop/app", "/api/v4/projects/shop%2Fteam%2Fapp"
PULLS = f"{GITHUB}/pulls"


def pulls(repo, host, **spec):
    return exported(repo, provider("GitHubPullRequest", f"{host.url}/shop/app", **spec))


def ids(inputs):
    return [each["id"] for each in inputs]


def test_a_static_provider_exports_its_defaults(repo):
    defaults = {"id": "mine", "size": 2, "none": None}
    assert exported(repo, provider("Static", defaultValues=defaults)) == [defaults | {"id": "71827891"}]


def test_pull_requests_of_github(repo, host):
    title = 'a: "<< inputs.id >>"\n---\n{{ ${X} }}'
    host.page_size, host.lists[PULLS] = (
        2,
        [
            pull_request(9, "feat/a", ["preview", "big"], title=title),
            pull_request(8, "feat/b", ["big"]),
            pull_request(7, "feat/old", ["preview"]),
            pull_request(6, "fix/c", ["preview"]),
            pull_request(5, "feat/d", ["preview", "paused"]),
            pull_request(4, "feat/e", ["preview"]),
        ],
    )
    found = pulls(
        repo,
        host,
        filter={"labels": ["preview"], "includeBranch": "^feat/", "excludeBranch": "old$"},
        skip={"labels": ["paused"]},
        defaultValues={"title": "unused", "tier": "small"},
    )
    assert ids(found) == ["9", "4"]
    assert found[0] == {
        "id": "9",
        "sha": "a" * 40,
        "branch": "feat/a",
        "author": "ada",
        "title": title,
        "labels": ["preview", "big"],
        "tier": "small",
    }
    assert {(each.headers["Authorization"], each.form["state"]) for each in host.requests} == {
        (f"Bearer {TOKEN}", "open")
    }


def test_one_page_is_one_request_and_a_limit_ends_the_paging(repo, host):
    host.lists[PULLS] = [pull_request(number) for number in range(250, 0, -1)]
    assert ids(pulls(repo, host, filter={"limit": 2})) == ["250", "249"]
    assert len(pulls(repo, host)) == 100
    assert len(host.requests) == 2
    assert len(pulls(repo, host, filter={"limit": 1000})) == 250


@pytest.mark.parametrize(
    ("wanted", "tags"),
    [
        ({}, ["v1.9.0", "v1.10.0", "latest", "2.0.0-rc.1", "1.11"]),
        ({"semver": ">=1.0.0"}, ["v1.10.0", "v1.9.0"]),
        ({"semver": ">=1.0.0-0", "limit": 1}, ["2.0.0-rc.1"]),
        ({"includeTag": "^v", "excludeTag": "9"}, ["v1.10.0"]),
    ],
)
def test_tags_are_sorted_before_the_limit(repo, host, wanted, tags):
    names = ("v1.10.0", "1.11", "v1.9.0", "latest", "2.0.0-rc.1")
    host.page_size = 2
    host.lists[f"{GITHUB}/tags"] = [{"name": each, "commit": {"sha": f"of {each}"}} for each in names]
    found = exported(repo, provider("GitHubTag", f"{host.url}/shop/app", filter=wanted))
    assert [(each["tag"], each["sha"]) for each in found] == [(each, f"of {each}") for each in tags]


def test_the_lists_of_gitlab(repo, host):
    request = {"iid": 3, "id": 900, "sha": "c", "source_branch": "Fix/A_b-", "title": "T", "labels": ["x"]}
    deployed = {"deployable": {"ref": "main", "commit": {"id": "d"}}, "user": {"username": "ada"}}
    host.page_size, host.lists = (
        1,
        {
            f"{GITLAB}/repository/branches": [
                {"name": each, "commit": {"id": "a"}} for each in ("main", "patch-1")
            ],
            f"{GITLAB}/repository/tags": [{"name": "6.0.4", "commit": {"id": "b"}}],
            f"{GITLAB}/merge_requests": [request | {"author": {"username": "ada"}}],
            f"{GITLAB}/environments": [
                {"id": 1, "name": "review/a", "slug": "review-a-1", "state": "available"},
                {"id": 2, "name": "review/b", "slug": "review-b-2", "state": "stopped"},
            ],
            f"{GITLAB}/deployments": [
                {"id": 2, "status": "failed"},
                {"id": 1, "status": "success", **deployed},
            ],
        },
    )

    def listed(what, **wanted):
        return exported(repo, provider(f"GitLab{what}", f"{host.url}/shop/team/app", filter=wanted))

    assert listed("Branch", includeBranch="^patch") == [
        {"id": "183501423", "sha": "a", "branch": "patch-1", "slug": "patch-1"}
    ]
    assert listed("Tag") == [{"id": "48955639", "sha": "b", "tag": "6.0.4", "slug": "6-0-4"}]
    assert listed("MergeRequest", labels=["x", "z"]) == [
        {"id": "3", "sha": "c", "branch": "Fix/A_b-", "slug": "fix-a-b", "title": "T", "author": "ada"}
        | {"labels": ["x"]}
    ]
    assert host.requests[-1].form == {"state": "opened", "labels": "x,z", "per_page": "100", "page": "1"}
    assert listed("Environment") == [
        {"id": "1", "sha": "d", "branch": "main", "title": "review/a", "slug": "review-a-1", "author": "ada"}
    ]


def test_where_each_api_is():
    assert api_of("GitHub", "https://me:pw@github.com/a/b.git") == "https://api.github.com/repos/a/b"
    assert api_of("GitHub", "https://api.corp.example/a/b") == "https://api.corp.example/repos/a/b"
    assert api_of("Gitea", "http://git.example:3000/a/b/") == "http://git.example:3000/api/v1/repos/a/b"


@pytest.mark.parametrize(
    "fault",
    [
        Answer(status=502, headers={"Retry-After": "0"}),
        Answer({"message": "maintenance"}),
        Answer("<html>Sign in</html>"),
        Answer('[{"number": 1, "hea'),
        Answer("null"),
        Answer("[]"),
        Answer('[{"number": 1}]'),
        Answer(json.dumps([pull_request(3), pull_request(2)])),
        RESET,
    ],
)
def test_a_later_page_that_fails_fails_the_whole_list(repo, host, fault):
    host.page_size, host.lists[PULLS] = 2, [pull_request(number) for number in (3, 2, 1)]
    host.fault = lambda request: fault if request.form["page"] == "2" else None
    with pytest.raises(UnavailableError) as raised:
        pulls(repo, host)
    assert raised.value.subject == "ResourceSetInputProvider/default/open"
    assert TOKEN not in str(raised.value)


def test_fewer_items_than_the_server_counts_are_no_list(repo, host):
    host.fault = lambda request: Answer(
        json.dumps([pull_request(1)] * (request.form["page"] == "1")), headers={"X-Total-Count": 2}
    )
    with pytest.raises(UnavailableError, match="answered in part"):
        exported(repo, provider("GiteaPullRequest", f"{host.url}/shop/app"))


def test_nothing_slips_between_two_pages(repo, host):
    host.page_size, host.lists[PULLS] = 2, [pull_request(number) for number in (5, 4, 3, 2, 1)]

    def close_the_newest(_):
        if len(host.requests) == 2:
            del host.lists[PULLS][0]

    host.fault = close_the_newest
    assert ids(pulls(repo, host)) == ["4", "3", "2", "1"]


@pytest.mark.parametrize("how", ["primary", "secondary", "worded"])
def test_a_rate_limit_is_an_outage_and_is_waited_out(repo, host, how):
    used_up = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    headers = {"primary": used_up, "secondary": {"Retry-After": 3000}, "worded": {}}[how]
    host.fault = lambda _: Answer({"message": "secondary rate limit" * (how == "worded")}, 403, headers)
    for _ in range(2):
        with pytest.raises(UnavailableError, match="rate limit"):
            pulls(repo, host)
    assert len(host.requests) == 1


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_is_an_error(repo, host, status):
    host.fault = lambda _: Answer("[]", status)
    with pytest.raises(SourceError, match=f"answered {status}"):
        pulls(repo, host)


def test_neither_a_link_nor_a_redirect_takes_the_token_elsewhere(repo, host):
    with Host() as other:
        host.linked, other.lists[PULLS] = other.url, []
        host.page_size, host.lists[PULLS] = 1, [pull_request(2), pull_request(1)]
        assert ids(pulls(repo, host)) == ["2", "1"]
        assert other.requests == []
        host.fault = lambda request: Answer(status=301, headers={"Location": other.url + request.target})
        with pytest.raises(SourceError, match="redirects to"):
            pulls(repo, host)
        assert [each.headers["Authorization"] for each in other.requests] == [None]


def test_a_github_app_gives_the_token(repo, host):
    host.lists[PULLS] = [pull_request(1)]
    host.fault = lambda request: Answer({"token": "minted"}, 201) if request.method == "POST" else None
    app = secret(
        "app",
        githubAppID="1",
        githubAppInstallationID="2",
        githubAppBaseURL=f"{host.url}/api/v3",
        githubAppPrivateKey=private_pem(rsa.generate_private_key(65537, 2048)).decode(),
    )
    text = provider("GitHubPullRequest", f"{host.url}/shop/app", token=None, secretRef={"name": "app"})
    assert ids(exported(repo, text + app)) == ["1"]
    assert host.requests[-1].headers["Authorization"] == "Bearer minted"


def test_a_server_with_an_authority_of_its_own(repo, tmp_path):
    certificate = self_signed(tmp_path / "server.pem")
    host = Host(certificate)
    host.socket, host.lists[PULLS] = host.tls.wrap_socket(host.socket, server_side=True), [pull_request(1)]
    url = f"{host.url.replace('http', 'https')}/shop/app"
    authority = secret("tls", **{"ca.crt": certificate.read_text().partition("-----BEGIN PRIVATE")[0]})
    with host:
        with pytest.raises(UnavailableError, match="its certificate is not trusted"):
            exported(repo, provider("GitHubPullRequest", url))
        text = provider("GitHubPullRequest", url, certSecretRef={"name": "tls"})
        assert ids(exported(repo, text + authority)) == ["1"]


def test_an_external_service(repo, host):
    text = provider("ExternalService", f"{host.url}/tenants?all=1", insecure=True, defaultValues={"size": 1})
    host.fault = lambda _: Answer({"inputs": [{"id": "a", "size": 3}, {"id": "b"}]})
    assert exported(repo, text) == [{"id": "a", "size": 3}, {"id": "b", "size": 1}]
    assert host.requests[0].target == "/tenants?all=1"
    for wrong in ({}, {"inputs": None}, {"inputs": [{"id": 1}]}, {"inputs": [{"id": "a"}, {"id": "a"}]}):
        host.fault = lambda _, wrong=wrong: Answer(wrong)
        with pytest.raises(UnavailableError, match="answered with"):
            exported(repo, text)


def test_the_tags_of_a_registry(repo, tmp_path):
    tarfile.open(tmp_path / "layer.tar", "w").close()
    with helm.registry(tmp_path) as address:
        for tag in ("6.0.4", "5.0.0", "latest"):
            call(find("crane"), "append", "-f", tmp_path / "layer.tar", "-t", f"{address}/app:{tag}")
        digest = call(find("crane"), "digest", f"{address}/app:6.0.4").decode().strip()
        wanted = {"semver": "*", "limit": 1}
        text = provider("OCIArtifactTag", f"oci://{address}/app", token=None, insecure=True, filter=wanted)
        assert exported(repo, text) == [{"id": "48955639", "tag": "6.0.4", "digest": digest}]


def test_a_registry_gets_the_pull_secret_of_an_account_and_must_list_tags(repo, host):
    address, login = host.url.removeprefix("http://"), base64.b64encode(b"ada:pw").decode()
    text = provider(
        "OCIArtifactTag", f"oci://{address}/app", token=None, insecure=True, serviceAccountName="ci"
    )
    text += manifest("v1", "ServiceAccount", "ci", imagePullSecrets=[{"name": "pull"}])
    text += secret("pull", **{".dockerconfigjson": json.dumps({"auths": {address: {"auth": login}}})})
    answer = Answer({"name": "app", "tags": None})
    refusal = Answer(status=401, headers={"WWW-Authenticate": 'Basic realm="x"'})
    host.fault = lambda request: answer if request.headers["Authorization"] == f"Basic {login}" else refusal
    assert exported(repo, text) == []
    answer.body = {"errors": []}
    with pytest.raises(SourceError, match="no list of tags"):
        exported(repo, text)


def test_offline_asks_nothing(repo, host):
    with pytest.raises(OfflineError):
        exported(repo, provider("GitHubBranch", f"{host.url}/shop/app"), offline=True)
    assert host.requests == []


@pytest.mark.parametrize(
    ("kind", "spec", "said"),
    [
        ("AzureDevOpsBranch", {}, "the type AzureDevOpsBranch is not supported"),
        ("Static", {}, "spec.url is not allowed"),
        ("ExternalService", {}, "unless spec.insecure"),
        ("GitHubTag", {"filter": {"includeTag": "("}}, "include pattern"),
        ("GitHubTag", {"filter": {"semver": "newest"}}, "range of versions"),
        ("GitHubTag", {"filter": {"lables": ["x"]}}, "spec.filter.lables"),
        ("GitHubTag", {"filter": {"limit": 10_001}}, "above 10,000"),
        ("GitHubTag", {"secretRef": {"name": "gone"}}, "Secret/default/gone is not in the repository"),
        ("GitHubTag", {"schedule": [{"cron": "daily"}]}, "five fields of cron"),
        ("GitHubTag", {"schedule": [{"cron": "@daily", "window": "3m"}]}, "twice the timeout"),
        ("GitHubTag", {"schedule": [{"cron": "@daily", "timeZone": "Mars"}]}, "timeZone"),
    ],
)
def test_what_cannot_be_honoured_asks_nothing(repo, host, kind, spec, said):
    with pytest.raises(InputError, match=said):
        exported(repo, provider(kind, f"{host.url}/shop/app", token=None, **spec))
    assert host.requests == []


def test_the_cloud_identity_is_not_for_a_host_that_the_repository_chooses(repo, host):
    with pytest.raises(KeyhaulError, match="not a registry of ECR"):
        exported(repo, provider("ECRArtifactTag", f"{host.url.replace('http', 'oci')}/app", token=None))
    assert host.requests == []


@pytest.mark.parametrize(
    ("window", "now", "is_open", "minutes"),
    [
        ("2h", "2026-07-06T07:59Z", False, 1),
        ("2h", "2026-07-06T08:00Z", True, 10),
        ("2h", "2026-07-06T09:50Z", True, 22 * 60 + 10),
        ("2h", "2026-07-06T09:58Z", False, 22 * 60 + 2),
        ("2h", "2026-01-05T08:30Z", False, 30),
        ("0s", "2026-07-06T09:00Z", True, 23 * 60),
    ],
)
def test_when_a_schedule_is_open_and_next_polled(window, now, is_open, minutes):
    schedule = Schedule.read((ScheduleSpec(cron="0 10 * * *", time_zone="Europe/Paris", window=window),), 120)
    moment = datetime.fromisoformat(now).timestamp()
    assert schedule.is_open(moment) is is_open
    assert schedule.seconds_after(moment, 600 if is_open else 86400) == minutes * 60


def test_branches_of_github(repo, host):
    host.lists[f"{GITHUB}/branches"] = [{"name": "patch-1", "commit": {"sha": "a"}}]
    assert exported(repo, provider("GitHubBranch", f"{host.url}/shop/app")) == [
        {"id": "183501423", "sha": "a", "branch": "patch-1"}
    ]
