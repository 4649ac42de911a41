"""Flux's Buckets, against moto's S3 on loopback."""

import uuid
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

import pytest

from keyhaul import limits
from keyhaul.build.sources import bucket as buckets
from keyhaul.errors import SourceError, UnavailableError
from keyhaul.once import Once
from keyhaul.source import s3
from keyhaul.source.charts import Server
from keyhaul.source.download import Download
from tests.support.aws import moto_server
from tests.support.command import keyhaul
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.helm import chart_files, release
from tests.support.manifests import config_map, manifest
from tests.support.rendering import bodies, followed, names
from tests.support.sops import CANARY

SOURCE = {"kind": "Bucket", "name": "files", "namespace": "flux-system"}
LOGIN = manifest("v1", "Secret", "login", FLUX_SYSTEM, stringData={"accesskey": "id", "secretkey": "secret"})
KEYS = buckets._Signer(("id", "secret"))


class Store:
    def __init__(self, port):
        self.endpoint, self.name = f"127.0.0.1:{port}", uuid.uuid4().hex
        self.url = f"http://{self.endpoint}/{self.name}"
        self.write({"": b""})

    def write(self, files):
        for key, data in files.items():
            headers = {"Content-Type": "application/octet-stream"}
            data = data.encode() if isinstance(data, str) else data
            url = f"{self.url}/{s3.quote(key)}".rstrip("/")
            urlopen(
                Request(KEYS.signed(url, "us-east-1", 60), data, headers, method="PUT"), timeout=60
            ).close()

    def declared(self, **spec):
        spec = {
            "bucketName": self.name,
            "endpoint": self.endpoint,
            "insecure": True,
            "secretRef": {"name": "login"},
            **spec,
        }
        return LOGIN + manifest("source.toolkit.fluxcd.io/v1", "Bucket", "files", FLUX_SYSTEM, spec=spec)

    def fetch(self, last=None):
        return s3.RemoteBucket(Server(self.url), "us-east-1", "", "", KEYS).fetch(60, Once(), last)


@pytest.fixture(scope="module")
def port(isolated):
    with moto_server() as port:
        yield port


@pytest.fixture
def store(port):
    return Store(port)


@pytest.fixture
def asked(monkeypatch):
    """The address of each request. None but loopback is reached."""
    urls, download = [], s3.download

    def noting(url, *arguments):
        urls.append(url)
        return (
            download(url, *arguments)
            if urlsplit(url).hostname == "127.0.0.1"
            else Download("", "", 404, {}, b"")
        )

    monkeypatch.setattr(s3, "download", noting)
    return urls


def tree(repo, declared, key=None, **spec):
    repo.write({"root/all.yaml": declared + kustomization("app", "./", sourceRef=SOURCE, **spec)})
    return followed(repo, "root", key=key)


def test_pages_prefix_ignore_and_decryption(repo, store, age_key, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_SIZE", 2)
    store.write(
        {f"in/{name} +&.yaml": config_map(name) for name in "abcde"} | {"out.yaml": config_map("out")}
    )
    store.write({".sourceignore": "a*\nb*\n", "in/s.yaml": age_key.encrypt(config_map("s", a=CANARY))})
    result = tree(repo, store.declared(prefix="in/", ignore="!b*\nc*\n"), key=age_key)
    assert names(result)[3:] == ["b", "d", "e", "s"]
    assert bodies(result)[-1]["data"] == {"a": CANARY}


def test_a_chart_in_a_bucket(repo, store):
    store.write({f"charts/app/{path}": text for path, text in chart_files().items()})
    chart = {"spec": {"chart": "./charts/app", "sourceRef": SOURCE}}
    repo.write({"all.yaml": store.declared() + release(chart=chart)})
    assert "colour: red" in keyhaul("render", repo.path, "--expand-charts").out


def test_a_poll_downloads_only_what_has_a_new_etag(store, asked):
    store.write({"a": "1", "b": "1"})
    first = store.fetch()
    assert store.fetch(first) is first
    store.write({"b": "2"})
    asked.clear()
    second = store.fetch(first)
    assert [urlsplit(url).path.rpartition("/")[2] for url in asked] == ["", ".sourceignore", "b"]
    assert (second.content("a"), second.content("b")) == (b"1", b"2")
    assert second.version != first.version


def test_an_object_that_changes_meanwhile_is_an_outage(store, monkeypatch):
    store.write({"a": "1"})
    check = s3.RemoteBucket._check
    monkeypatch.setattr(s3.RemoteBucket, "_check", lambda *given: (check(*given), store.write({"a": "2"})))
    with pytest.raises(UnavailableError, match="changed while"):
        store.fetch()


@pytest.mark.parametrize(
    "listing",
    [
        "<html></html>",
        "<ListBucketResult></ListBucketResult>",
        "<ListBucketResult><IsTruncated>false</IsTruncated>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>"
        "</ListBucketResult>",
    ],
)
def test_no_partial_listing_is_taken_for_the_whole(web, listing):
    web.files.write({"files/index.html": listing})
    with pytest.raises(SourceError, match=r"only a part|does not answer as S3"):
        s3.RemoteBucket(Server(f"{web.url}/files"), "", "", "", None).fetch(60, Once(), None)


@pytest.mark.parametrize(("limit", "value"), [("UNPACKED_BYTES", 1000), ("FILES", 5)])
def test_limits(repo, store, monkeypatch, limit, value):
    store.write({f"{number}.txt": "x" * 200 for number in range(8)})
    monkeypatch.setattr(limits, limit, value)
    assert "more than" in str(*tree(repo, store.declared()).errors)


OWN_IDENTITY = {"provider": "aws", "secretRef": None, "insecure": False, "endpoint": "s3.amazonaws.com"}


@pytest.mark.parametrize(
    ("spec", "unit", "said"),
    [
        ({"provider": "azure"}, {}, "provider azure"),
        ({"sts": {"provider": "ldap"}}, {}, "spec.sts"),
        ({"provider": "aws", "secretRef": None}, {}, "only to S3's own endpoints"),
        (OWN_IDENTITY | {"endpoint": "s3-1.us-east-1.elb.amazonaws.com"}, {}, "only to S3's own"),
        (OWN_IDENTITY | {"insecure": True}, {}, "only to S3's own"),
        (OWN_IDENTITY | {"certSecretRef": {"name": "login"}}, {}, "only to S3's own"),
        (OWN_IDENTITY | {"region": "a.example/"}, {}, "is not valid"),
        (OWN_IDENTITY, {"serviceAccountName": "team"}, "not lent to a tenant"),
    ],
)
def test_refusals_ask_nobody(repo, store, asked, spec, unit, said):
    assert said in str(*tree(repo, store.declared(**spec), **unit).errors)
    assert asked == []


def test_the_own_identity_signs_for_s3(repo, store, asked, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert tree(repo, store.declared(**OWN_IDENTITY, region="eu-west-1")).errors
    (url,) = map(urlsplit, asked)
    assert (url.scheme, url.netloc) == ("https", "s3.eu-west-1.amazonaws.com")
    assert parse_qs(url.query)["X-Amz-Credential"][0].startswith("own/")


def test_a_sourceignore_from_windows(repo, store):
    ignore = "\ufeffold.yaml\r\n"
    store.write({".sourceignore": ignore, "old.yaml": config_map("old"), "new.yaml": config_map("new")})
    assert names(tree(repo, store.declared())) == ["login", "files", "app", "new"]


def test_check_fails_a_release_from_a_bucket_that_no_sync_could_read(repo, store):
    chart = release(chart={"spec": {"chart": "app", "sourceRef": SOURCE}})
    for provider, status in (("generic", 0), ("azure", 1)):
        repo.write({"root/all.yaml": store.declared(provider=provider).removeprefix(LOGIN) + chart})
        said = keyhaul("check", repo.path, "--path", "root", status=status).out
    assert "the provider azure" in said
