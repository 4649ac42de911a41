"""keyhaul's cloud identity at a registry. KEYHAUL_REGISTRY_HOSTS leads each cloud's name to loopback."""

import time
from contextlib import ExitStack

import pytest

from keyhaul.errors import InputError
from keyhaul.secrets.cloud_login import with_cloud_login
from keyhaul.source.charts import Server
from keyhaul.source.download import basic
from keyhaul.source.registry import CHART_LAYER
from tests.support import aws, azure, gcp, helm
from tests.support.forker import forked
from tests.support.logins import PrivateRegistry, files_with, reading
from tests.support.proxies import ProxyServer
from tests.support.stand_in import Answer, StandIn

HOSTS = {
    "aws": "123456789012.dkr.ecr.eu-west-1.amazonaws.com",
    "gcp": "europe-west1-docker.pkg.dev",
    "azure": "shop.azurecr.io",
}
PUBLIC = "public.ecr.aws"
LOGINS = {
    "aws": basic("AWS", "ecr-canary"),
    "gcp": basic("oauth2accesstoken", gcp.TOKEN),
    "azure": basic("00000000-0000-0000-0000-000000000000", "acr-canary"),
}
ECR = f"oci://{HOSTS['aws']}/app"


class Ecr(StandIn):
    def answer(self, request):
        granted = {"authorizationToken": LOGINS["aws"].split()[1], "expiresAt": time.time() + 12 * 3600}
        is_public = "/ecr-public/" in request.headers["Authorization"]
        return Answer({"authorizationData": granted if is_public else [granted]})


def exchange(request):
    if request.path != "/oauth2/exchange":
        return None
    wanted = {"grant_type": "access_token", "service": HOSTS["azure"], "access_token": azure.TOKEN}
    return Answer({"refresh_token": "acr-canary"}) if request.form == wanted else Answer({}, 401)


@pytest.fixture
def registry(certificate, monkeypatch):
    with PrivateRegistry(certificate) as server:
        aliases = ",".join(f"{each}={server.host}" for each in (*HOSTS.values(), PUBLIC))
        monkeypatch.setenv("KEYHAUL_REGISTRY_HOSTS", aliases)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        server.login, server.fault = LOGINS["aws"], exchange
        yield server


@pytest.fixture
def cloud(registry, certificate, monkeypatch):
    """Starts the stand-in that gives a provider's tokens."""
    with ExitStack() as stack:

        def start(provider="aws"):
            server = {"aws": Ecr, "gcp": gcp.Gcp, "azure": lambda: azure.Azure(certificate)}[provider]()
            if provider == "aws":
                env = aws.STATIC | {"AWS_ENDPOINT_URL": server.url}
            else:
                env = (
                    {"GOOGLE_CREDENTIALS": server.service_account()}
                    if provider == "gcp"
                    else server.managed_env
                )
                registry.realm = "/token"
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            registry.login = LOGINS[provider]
            return stack.enter_context(server)

        yield start


def pull(repo, provider="aws", spec=None, *more, **settings):
    spec = {"provider": provider} | (spec or {})
    return reading(repo, "OCIRepository", f"oci://{HOSTS[provider]}/app", spec, *more, **settings)


@pytest.mark.parametrize("provider", HOSTS)
def test_an_artifact_is_pulled_and_the_token_is_kept_in_memory_alone(repo, cloud, home, provider):
    issuer = cloud(provider)
    assert pull(repo, provider) == (["pulled"], "")
    asked = list(issuer.requests)
    assert (pull(repo, provider), issuer.requests) == ((["pulled"], ""), asked)
    assert files_with("canary", home) == files_with(LOGINS[provider].split()[1], home) == []
    if provider == "aws":
        assert [aws.signer(each) for each in asked] == [("AKIASTATIC", "eu-west-1")]
    if provider == "azure":
        assert [each.form["resource"] for each in asked] == ["https://containerregistry.azure.net"]


def test_a_chart_is_pulled(repo, cloud, registry, tmp_path):
    cloud()
    registry.layer, registry.media_type = helm.package(tmp_path, "1.0.0").read_bytes(), CHART_LAYER
    text = helm.source("HelmRepository", f"oci://{HOSTS['aws']}", type="oci", provider="aws")
    chart = helm.from_repository("1.0.0")
    repo.write({"all.yaml": text + helm.release(chart=chart, serviceAccountName="team")})
    assert "not lent to a tenant" in forked("render", repo.path, "--expand-charts", status=1).err
    assert registry.requests == []
    repo.write({"all.yaml": text + helm.release(chart=chart)})
    assert "kind: ConfigMap" in forked("render", repo.path, "--expand-charts").out


def test_an_oci_source_gets_the_identity_of_its_hosts_cloud(cloud, registry):
    issuer = cloud()
    assert "name: pulled" in forked("render", ECR).out
    assert "answered 401" in forked("render", f"oci://{registry.host}/app", status=1).err
    assert len(issuer.requests) == 1


def test_the_public_registry_of_aws(repo, cloud, registry):
    issuer, registry.realm = cloud(), "/token"
    assert reading(repo, "OCIRepository", f"oci://{PUBLIC}/app", {"provider": "aws"}) == (["pulled"], "")
    assert [aws.signer(each)[1] for each in issuer.requests] == ["us-east-1"]


@pytest.mark.parametrize("realm", [None, "/token"])
def test_with_no_identity_only_what_is_public_is_pulled(repo, registry, realm):
    registry.realm = realm
    found, said = pull(repo)
    assert (found, "no AWS credentials were found" in said, "--keys" in said) == ([], True, False)
    registry.login = None
    assert pull(repo) == (["pulled"], "")


def test_a_refusal_names_the_right_that_is_lacking(repo, cloud):
    cloud().fault = lambda _: aws.refusal("AccessDeniedException")
    assert "allow it ecr:GetAuthorizationToken" in pull(repo)[1]


def test_a_token_that_the_registry_refuses_is_not_used_again(repo, cloud, registry):
    issuer, registry.login = cloud(), "another"
    assert ["answered 401" in pull(repo)[1] for _ in range(2)] == [True, True]
    assert len(issuer.requests) == 2


def test_a_tenant_needs_a_grant_even_for_what_is_cached(repo, cloud, registry):
    cloud()
    digest = {"ref": {"tag": "1.0.0"}}
    assert pull(repo, "aws", digest) == (["pulled"], "")
    registry.requests.clear()
    tenant = {"serviceAccountName": "team"}
    found, said = pull(repo, "aws", digest, unit=tenant)
    assert (found, "--share-keys-with default" in said, registry.requests) == ([], True, [])
    assert pull(repo, "aws", digest, unit=tenant, key_grants=("default",)) == (["pulled"], "")
    registry.fault = lambda _: Answer({}, 503, {"Retry-After": "9999"})
    assert pull(repo, "aws", digest) == (["pulled"], "")
    assert reading(repo, "OCIRepository", ECR, digest, unit=tenant)[0] == []


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"serviceAccountName": "puller"}, "cannot take an account's cloud identity"),
        ({"insecure": True}, "only over TLS"),
        ({"certSecretRef": {"name": "tls"}}, "only over TLS"),
        ({"provider": "gcp"}, "is not a registry of Artifact Registry"),
        ({"provider": "other"}, "is none of"),
    ],
)
def test_what_would_misuse_the_identity_fails_before_anything_is_asked(repo, cloud, registry, spec, words):
    issuer = cloud()
    found, said = pull(repo, "aws", spec, {"tls": {"ca.crt": "any"}})
    assert (found, words in said, issuer.requests, registry.requests) == ([], True, [], []), said


def test_a_git_repositorys_account_fails_too(repo, web):
    spec = {"provider": "azure", "serviceAccountName": "reader"}
    found, said = reading(repo, "GitRepository", f"{web.url}/app", spec)
    assert (found, "cannot take an account's cloud identity" in said, web.asked) == ([], True, [])


def test_a_secret_comes_before_the_provider(repo, cloud, registry):
    issuer, registry.login = cloud(), basic("me", "word")
    secrets = {"login": {"username": "me", "password": "word"}}
    assert (pull(repo, "aws", {"secretRef": {"name": "login"}}, secrets), issuer.requests) == (
        (["pulled"], ""),
        [],
    )


def test_no_token_service_or_redirect_takes_it_to_another_server(repo, cloud, registry, certificate):
    cloud("azure")
    with PrivateRegistry(certificate) as other:
        moved = Answer(status=307, headers={"Location": f"https://{other.host}/blobs/a"})
        registry.fault = lambda request: moved if request.path == "/oauth2/exchange" else None
        assert "redirects a login to another server" in pull(repo, "azure")[1]
        registry.realm, registry.fault = f"https://{other.host}/token", exchange
        assert "token service on another server" in pull(repo, "azure")[1]
        assert other.requests == []
        registry.realm, other.layer = "/token", registry.layer
        registry.fault = lambda request: moved if "/blobs/" in request.path else exchange(request)
        assert pull(repo, "azure") == (["pulled"], "")
    assert [each.headers["Authorization"] for each in other.requests] == [None]


def test_a_repositorys_proxy_sees_only_a_tunnel_to_the_registry(repo, cloud, registry):
    cloud("azure")
    with ProxyServer("http") as proxy:
        assert pull(repo, "azure", {"proxySecretRef": {"name": "via"}}, {"via": proxy.secret}) == (
            ["pulled"],
            "",
        )
    assert (proxy.ports, b"canary" in proxy.seen, b"Basic" in proxy.seen) == (
        {registry.server_port},
        False,
        False,
    )


def test_a_server_without_tls_never_gets_it(repo, cloud, monkeypatch):
    cloud()
    with PrivateRegistry() as plain:
        plain.login = LOGINS["aws"]
        monkeypatch.setenv("KEYHAUL_REGISTRY_HOSTS", f"{HOSTS['aws']}={plain.host}")
        assert (pull(repo, fetch_seconds=2)[0], plain.requests) == ([], [])


@pytest.mark.parametrize(
    ("provider", "host"),
    [
        ("aws", "123456789012.dkr.ecr.s3.amazonaws.com"),
        ("aws", "123456789012.dkr.ecr.s3-us-west-2.amazonaws.com"),
        ("aws", "123456789012.dkr.ecr.s3-website-us-east-1.amazonaws.com"),
        ("gcp", "notgcr.io"),
        ("gcp", "a.test#-docker.pkg.dev"),
        ("azure", "a.b.azurecr.io"),
        *(
            (provider, form.format(host))
            for provider, host in HOSTS.items()
            for form in ("{}.a.test", "{}:8443", "{}@a.test", "me@{}", "a.test/{}", "{}\n", "{}.")
        ),
    ],
)
def test_a_name_that_only_looks_like_the_clouds_is_refused(provider, host):
    with pytest.raises(InputError, match="gets no token"):
        with_cloud_login(Server(f"oci://{host}/app"), provider)


@pytest.mark.parametrize(
    ("provider", "host", "region"),
    [
        ("aws", "123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("aws", "123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("aws", "123456789012.dkr-ecr.eu-west-1.on.aws", "eu-west-1"),
        ("gcp", "gcr.io", ""),
        ("gcp", "eu.gcr.io", ""),
        ("azure", "Shop-a1b2.azurecr.us", ""),
    ],
)
def test_the_clouds_other_names(provider, host, region):
    assert with_cloud_login(Server(f"oci://{host}/app"), provider).identity.region == region
