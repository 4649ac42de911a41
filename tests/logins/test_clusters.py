"""The credentials of other clusters. A server that is not on loopback is only named, and never asked."""

import asyncio
import base64
import json
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import click
import pytest
import yaml

from keyhaul.build.context import Context
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.cli.render import render
from keyhaul.cli.rendering import take_request
from keyhaul.dialects.clusters import access_to
from keyhaul.errors import KeyhaulError, SetupError
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.transport import Transport
from keyhaul.model import ClusterRef, ObjectId
from keyhaul.redact import Redactor
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from tests.support import aws, azure, gcp
from tests.support.check import findings
from tests.support.cluster import write_kubeconfig
from tests.support.flux import kustomization
from tests.support.key_services import only_loopback, setenv
from tests.support.manifests import config_map, secret
from tests.support.stand_in import Answer, StandIn
from tests.support.tools import call

__all__ = ["only_loopback", "setenv"]

SERVER = "https://prod.k8s.example.invalid"
TOKEN = "token-canary"
V1 = "client.authentication.k8s.io/v1"
AKS = "6dae42f8-4368-4678-94ff-3960e28e3630"
FLUX = ClusterRef("fleet/prod", ObjectId("", "Secret", "fleet", "prod"))
IDENTITY = ClusterRef("fleet/prod", ObjectId("", "ConfigMap", "fleet", "prod"))
ARGO = ClusterRef("prod", ObjectId("", "Secret", "argocd", "prod"), server=SERVER, is_argo=True)
CHART = Path(__file__).parents[2] / "deploy/chart"


def b64(data):
    return base64.b64encode(data).decode()


def kubeconfig(user=None, cluster=None, **more):
    return {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u", "namespace": "other"}}],
        "clusters": [{"name": "c", "cluster": {"server": SERVER, **(cluster or {})}}],
        "users": [{"name": "u", "user": {"token": TOKEN} if user is None else user}],
        **more,
    }


def plugin(*words, **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    return {"exec": {"apiVersion": V1, "command": words[0], "args": list(words[1:]), "env": variables}}


def settings_of(*options):
    return take_request(render.make_context("render", [str(each) for each in options]).params).settings


class Hub:
    """One render, with the holder in the cluster."""

    def __init__(self, files, *options, tenant=None):
        self.context = Context(files, settings_of(*options))
        if tenant:
            self.context = self.context.for_tenant(tenant)

    def read(self, ref, entries):
        field = "data" if ref.holder and ref.holder.kind == "Secret" else "binaryData"
        body = entries and {field: {key: b64(as_bytes(value)) for key, value in entries.items()}}
        return access_to(self.context, Lookup((), "default", Redactor(), lambda _: body), ref)

    def flux(self, config):
        return self.read(FLUX, {"value": config})

    def argo(self, config, server=SERVER):
        return self.read(ARGO, {"server": server, "config": config})


def as_bytes(value):
    text = json.dumps(value) if isinstance(value, dict | list) else value
    return text.encode() if isinstance(text, str) else text


@pytest.fixture
def hub(tmp_path):
    with Keyring([]) as keyring:
        yield lambda *options, **how: Hub(Files(FolderSnapshot(tmp_path), Opener(keyring)), *options, **how)


def refusal(function, *arguments):
    with pytest.raises(KeyhaulError) as raised:
        function(*arguments)
    text = "\n".join([str(raised.value), *raised.value.details, raised.value.hint or ""])
    assert "canary" not in text
    assert "example.invalid" not in text
    return text


def user_at(config):
    """Whom the real server takes the login for."""

    async def ask():
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        path, session = "/apis/authentication.k8s.io/v1/selfsubjectreviews", Cluster(config)
        try:
            return await Transport(session, Redactor()).request("POST", path, body=review)
        finally:
            await session.close()

    return asyncio.run(ask())["status"]["userInfo"]["username"]


def at(box, **more):
    return {"server": box.server, "certificate-authority-data": b64(box.certificate.read_bytes()), **more}


def test_each_form_of_one_login_gives_the_same_and_reaches_the_server(hub, cluster, spoke):
    by_flux = hub().read(FLUX, spoke.flux_secret()["stringData"])
    by_argo = hub().read(ARGO, spoke.argo_secret(server=spoke.server + "/\n")["stringData"])
    supplied = hub("--remote-cluster", f"prod={spoke.kubeconfig}").read(ARGO, None)
    assert by_flux == by_argo == supplied
    assert (by_flux.context, by_flux.namespace, by_flux.server) == (None, "default", spoke.server)
    assert spoke.server != cluster.box.server
    assert user_at(by_flux) == "admin"


def test_a_client_certificate_as_cluster_api_writes_it(hub, api_server, client_authority):
    certificate, key = client_authority.issue("CN=capi")
    user = {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
    one = hub()
    config = one.flux(yaml.safe_dump(kubeconfig(user, at(api_server))))
    assert user_at(config) == "capi"
    tls = {"CAData": config.cluster["certificate-authority-data"], "certdata": b64(certificate)}
    assert one.argo({"TLSClientConfig": tls | {"KeyData": b64(key)}}, api_server.server) == config
    assert one.context.files.redactor.finds(key.decode().splitlines()[1])
    user["client-key-data"] = b64(client_authority.issue("CN=other")[1])
    assert "cannot be used" in refusal(one.flux, kubeconfig(user))


def test_insecure_tls_counts_as_in_each_peer(hub, api_server):
    cluster = {"server": api_server.server, "insecure-skip-tls-verify": True}
    written, strict = kubeconfig({"token": api_server.token}, cluster), hub()
    with pytest.raises(SetupError, match="cannot reach"):
        user_at(strict.flux(written))
    assert [each.hint for each in strict.context.warnings] == [
        "give certificate-authority-data, or pass --insecure-kubeconfig-tls"
    ]
    allowed = hub("--insecure-kubeconfig-tls").flux(written)
    assert user_at(allowed) == "admin"
    config = {"bearerToken": api_server.token, "tlsClientConfig": {"insecure": True}}
    assert strict.argo(config, api_server.server) == allowed


_TEXT = yaml.safe_dump(kubeconfig())
_OTHER = {"name": "b", "context": {"cluster": "c", "user": "v"}}


@pytest.mark.parametrize(
    "written",
    [
        "\ufeff" + _TEXT.replace("\n", "\r\n"),
        _TEXT.encode("utf-16"),
        f"---\n{_TEXT}---\n",
        kubeconfig(**{"current-context": ""}),
        kubeconfig({"token": f"{TOKEN}\n", "exec": None, "tokenFile": "", "Exec": {"command": "x"}}),
        kubeconfig(cluster={"server": "HTTPS://Prod.k8s.example.invalid:443/", "disable-compression": True}),
        kubeconfig(cluster={"server": "prod.k8s.example.invalid"}),
        kubeconfig({"token": TOKEN, "cloud": {"provider": "aws"}}),
        kubeconfig(
            contexts=[_OTHER, *kubeconfig()["contexts"]],
            users=[{"name": "v", "user": plugin("x")}, *kubeconfig()["users"]],
        ),
    ],
    ids=range(9),
)
def test_a_sloppy_kubeconfig_gives_the_same(hub, written):
    config = hub().flux(written)
    assert (config.cluster, config.user, config.mint) == ({"server": SERVER}, {"token": TOKEN}, None)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (kubeconfig(plugin("canary")), "names a program"),
        (kubeconfig({"token": TOKEN, **plugin("canary")}), "names a program"),
        (kubeconfig({"exec": {}}), "names a program"),
        (kubeconfig({"auth-provider": {"name": "canary"}}), "auth-provider"),
        (kubeconfig({"tokenFile": "canary"}), "tokenFile names a local file"),
        (kubeconfig({"client-key": "canary"}), "client-key names a local file"),
        (kubeconfig({"client-certificate": "canary"}), "client-certificate names a local file"),
        (kubeconfig(cluster={"certificate-authority": "canary"}), "certificate-authority names a local"),
        (kubeconfig({"token": TOKEN, "as": "canary"}), "impersonates"),
        (kubeconfig(cluster={"server": "unix:///canary"}), "server is not a valid address"),
        (kubeconfig(cluster={"server": "https://a:canary@example.invalid"}), "not a valid address"),
        (kubeconfig(cluster={"server": f"{SERVER}/a?canary="}), "not a valid address"),
        (kubeconfig(cluster={"server": f"{SERVER}/a/../b"}), "not a valid address"),
        (kubeconfig(cluster={"server": None}), "has no server"),
        (kubeconfig(cluster={"proxy-url": "unix:///canary"}), "its proxy is not"),
        (kubeconfig(cluster={"insecure-skip-tls-verify": "false"}), "true or false"),
        (kubeconfig(cluster={"certificate-authority-data": "canary!"}), "is not base64"),
        (kubeconfig(cluster={"certificate-authority-data": b64(b"canary")}), "must be PEM"),
        (kubeconfig({"token": "canary\r\nX: y"}), "line break"),
        (kubeconfig({"token": ["canary"]}), "token is not text"),
        (kubeconfig({"client-key-data": b64(b"canary")}), "only one of"),
        (kubeconfig(**{"current-context": "canary"}), "lacks the context"),
        (kubeconfig(users=[]), "lacks the user"),
        (kubeconfig(users=kubeconfig()["users"] * 2), "the same name"),
        (kubeconfig(users="canary"), "users is not a list"),
        (kubeconfig(contexts=[_OTHER, {"name": "a"}], **{"current-context": None}), "no current-context"),
        (f"{_TEXT}---\n{_TEXT}", "2 YAML documents"),
        ("token: 'canary", "not valid YAML"),
        (b"\xff\x00canary", "not valid YAML"),
        ("canary", "is not a map"),
        ("", "0 YAML documents"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 50 else "",
)
def test_a_kubeconfig_is_refused(hub, written, cause):
    text = refusal(hub().flux, written)
    assert cause in text
    assert text.startswith(f"{FLUX.holder} cannot be used")


def test_the_key_of_the_secret_is_chosen_as_in_flux(hub):
    entries = {key: kubeconfig({"token": key}) for key in ("value.yaml", "value", "mine")}
    assert hub().read(FLUX, entries).user == {"token": "value"}
    assert hub().read(FLUX._replace(key="mine"), entries).user == {"token": "mine"}
    assert "no key other" in refusal(hub().read, FLUX._replace(key="other"), entries)
    del entries["value"]
    assert hub().read(FLUX, entries).user == {"token": "value.yaml"}


def test_a_kubeconfig_sends_no_login_in_the_clear(hub):
    assert hub().flux(kubeconfig(cluster={"server": "http://example.invalid:8001"})).user == {}


def test_what_is_missing_is_no_error_and_what_may_come_is_awaited(hub):
    one = hub()
    assert one.read(FLUX, None) is one.read(ARGO._replace(holder=None), None) is None
    assert one.read(ARGO, {"server": SERVER}) is None
    lookup = Lookup((), "default", Redactor())
    lookup.is_complete = False
    with pytest.raises(AwaitedError):
        access_to(one.context, lookup, FLUX)


def test_each_secret_is_known_to_the_redactor_and_none_is_in_the_repr(hub):
    one, proxy = hub(), "http://me:proxy%2Dcanary@example.invalid:3128"
    config = one.argo({"USERNAME": "ann", "Password": "word-canary", "proxyURL": proxy})
    assert (config.user, config.cluster["proxy-url"]) == (
        {"username": "ann", "password": "word-canary"},
        proxy,
    )
    one.flux(kubeconfig())
    for said in (TOKEN, "word-canary", b64(b"ann:word-canary"), "proxy-canary", b64(b"me:proxy-canary")):
        assert one.context.files.redactor.scrub(f"got {said}") == "got <masked>"
    assert "canary" not in repr(config)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"bearerToken": "canary",}', "not valid JSON"),
        (["canary"], "is not a map"),
        ({"tlsClientConfig": {"insecure": "true"}}, "true or false"),
        ({"tlsClientConfig": {"insecure": True, "caData": "YQ=="}}, "both insecure and caData"),
        ({"bearerToken": TOKEN, "username": "canary"}, "both a token and a user name"),
        ({"EXECPROVIDERCONFIG": {"Command": "canary"}}, "--allow-exec-plugin"),
        ({"awsAuthConfig": {"clusterName": "canary"}}, "--allow-cloud-login SERVER=aws"),
        ({"awsAuthConfig": {}}, "cluster name of its AWS login"),
        ({"execProviderConfig": {"command": "argocd-k8s-auth", "args": ["gcp"]}}, "SERVER=gcp"),
    ],
)
def test_a_cluster_secret_is_refused(hub, config, cause):
    assert cause in refusal(hub().argo, config)


def test_an_allowed_plugin_runs(hub, api_server, tmp_path):
    script = tmp_path / "login.py"
    script.write_text(
        "import json, os, sys\n"
        "assert (sys.argv[1:], os.environ['TEAM']) == (['--cluster', 'prod'], 'a b')\n"
        f"print(json.dumps({{'status': {{'token': '{api_server.token}'}}}}))"
    )
    grant = f"{api_server.server}=TEAM='a b' {sys.executable} {script} --cluster *"
    user = plugin(sys.executable, str(script), "--cluster", "prod", TEAM="a b")
    assert user_at(hub("--allow-exec-plugin", grant).flux(kubeconfig(user, at(api_server)))) == "admin"


_GRANT = "--allow-exec-plugin", "https://*.k8s.example.invalid=MODE=a login --for *"
_ALLOWED = plugin("login", "--for", "prod", MODE="a")


@pytest.mark.parametrize(
    ("user", "cluster"),
    [
        (plugin("./login", "--for", "prod", MODE="a"), {}),
        (plugin("login", "--for", "prod", "--debug", MODE="a"), {}),
        *(
            (plugin("login", "--for", each, MODE="a"), {})
            for each in ("-v", "file://a", "../a", "a b", "a\n")
        ),
        (plugin("login", "--for", "prod"), {}),
        (plugin("login", "--for", "prod", MODE="b"), {}),
        (plugin("login", "--for", "prod", MODE="a", PATH="."), {}),
        (_ALLOWED, {"server": "https://a.b.k8s.example.invalid"}),
        (_ALLOWED, {"server": f"{SERVER}.other.invalid"}),
        (_ALLOWED, {"server": "https://other.invalid/a.k8s.example.invalid"}),
        (_ALLOWED, {"server": f"{SERVER}:8443"}),
        (_ALLOWED, {"server": f"{SERVER}/api/v1/namespaces/a/services/b/proxy"}),
        (_ALLOWED, {"server": SERVER.replace("https", "http")}),
    ],
)
def test_a_grant_covers_only_its_servers_and_its_command_line(hub, user, cluster):
    assert hub(*_GRANT).flux(kubeconfig(_ALLOWED)).user["exec"]["args"] == ["--for", "prod"]
    assert "not allowed for its server" in refusal(hub(*_GRANT).flux, kubeconfig(user, cluster))


@pytest.mark.parametrize(
    "way_round",
    [{"proxy-url": "http://other.invalid"}, {"tls-server-name": "other"}, {"insecure-skip-tls-verify": True}],
)
@pytest.mark.parametrize("user", [_ALLOWED, plugin("gke-gcloud-auth-plugin")])
def test_keyhauls_identity_goes_only_straight_to_the_server(hub, user, way_round):
    one = hub(*_GRANT, "--allow-cloud-login", f"{SERVER}=gcp", "--insecure-kubeconfig-tls")
    assert "only straight" in refusal(one.flux, kubeconfig(user, way_round))


def test_a_tenant_gets_only_what_is_granted(hub, tmp_path):
    file = write_kubeconfig(tmp_path / "own", {"server": SERVER}, {"token": "own"})
    options = *_GRANT, "--remote-cluster", f"prod={file}", "--remote-cluster", f"team/prod={file}"
    tenant, theirs = hub(*options, tenant="team"), FLUX._replace(name="team/prod")
    assert tenant.flux(kubeconfig()).user == {"token": TOKEN}
    assert tenant.read(theirs, None).user == {"token": "own"}
    assert "--share-clusters-with team" in refusal(tenant.flux, kubeconfig(_ALLOWED))
    assert "--share-clusters-with team" in refusal(tenant.read, ARGO, None)
    assert "--share-clusters-with other" in refusal(hub(*options, tenant="other").read, theirs, None)
    granted = hub(*options, "--share-clusters-with", "team", tenant="team")
    assert granted.flux(kubeconfig(_ALLOWED)).user["exec"]["command"] == "login"
    assert granted.read(ARGO, None).user == {"token": "own"}


def test_gke_takes_a_token_that_keyhaul_gets_itself(hub, api_server, setenv):
    with gcp.Gcp() as google:
        setenv(GOOGLE_CREDENTIALS=google.service_account())
        google.fault = lambda _: Answer({"access_token": api_server.token, "expires_in": 3600})
        one = hub("--allow-cloud-login", f"{api_server.server}=gcp")
        config = one.flux(kubeconfig(plugin("gke-gcloud-auth-plugin"), at(api_server)))
        entries = {"provider": "gcp", "address": api_server.server}
        assert one.read(IDENTITY, entries | {"ca.crt": api_server.certificate.read_text()}) == config
        assert google.requests == []
        assert user_at(config) == "admin"
        claims = google.requests[0].form["assertion"].split(".")[1]
    assert "userinfo.email" in json.loads(base64.urlsafe_b64decode(claims + "=="))["scope"]


class Sts(StandIn):
    def answer(self, request):
        keys = "<AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
        rest = "<SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>"
        result = f"<AssumeRoleResult><Credentials>{keys}{rest}</Credentials></AssumeRoleResult>"
        return Answer(f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")


def test_eks_takes_a_signed_request_for_the_role(hub, setenv):
    server = "https://0123.gr7.eu-west-1.eks.amazonaws.com"
    one = hub("--allow-cloud-login", "https://*.*.eu-west-1.eks.amazonaws.com=aws")
    config = one.argo({"awsAuthConfig": {"clusterName": "prod", "roleARN": aws.ROLE}}, server)
    for words in (
        f"aws --region eu-west-1 eks get-token --cluster-name prod --output json --role-arn={aws.ROLE}",
        f"aws-iam-authenticator token -i prod -r {aws.ROLE}",
        f"argocd-k8s-auth aws --cluster-name prod --role-arn {aws.ROLE}",
    ):
        assert one.flux(kubeconfig(plugin(*words.split()), {"server": server})) == config
    with Sts() as sts:
        setenv(aws.STATIC, AWS_ENDPOINT_URL=sts.url)
        token, seconds = config.mint()
        assert [each.form["RoleArn"] for each in sts.requests] == [aws.ROLE]
        unknown = one.argo({"awsAuthConfig": {"clusterName": "prod", "profile": "canary"}}, server)
        assert "profile that is not configured" in refusal(unknown.mint)
    prefix, _, encoded = token.partition(".")
    query = dict(parse_qsl(urlsplit(base64.urlsafe_b64decode(encoded + "==").decode()).query))
    assert (prefix, query["Action"], seconds) == ("k8s-aws-v1", "GetCallerIdentity", 540)
    assert query["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id"
    assert query["X-Amz-Credential"].split("/")[::2] == ["ASIAROLE", "eu-west-1", "aws4_request"]


def test_aks_takes_a_token_for_aks_alone(hub, certificate, setenv):
    one = hub("--allow-cloud-login", f"{SERVER}=azure")
    env = {"AAD_LOGIN_METHOD": "workloadidentity", "AZURE_AUTHORITY_HOST": "https://other.invalid"}
    config = one.argo({"execProviderConfig": {"command": "argocd-k8s-auth", "args": ["azure"], "env": env}})
    assert one.flux(kubeconfig(plugin("kubelogin", "get-token", "-l", "msi", "--server-id", AKS))) == config
    with azure.Azure(certificate) as entra:
        setenv(entra.managed_env)
        assert config.mint()[0] == azure.TOKEN
        assert [each.form["resource"] for each in entra.requests] == [AKS]


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("aws", "s3", "ls", "--cluster-name", "a"), "does not take"),
        (plugin("aws", "eks", "get-token", "--cluster-name", "a", "--endpoint-url", "b"), "does not take"),
        (plugin("aws", "eks", "get-token", "--cluster-name", "a", AWS_CONFIG_FILE="b"), "does not take"),
        (plugin("aws", "eks", "get-token", "--cluster-name", "a", "--region", "a.invalid/"), "region"),
        (plugin("kubelogin", "get-token", "--server-id", "https://other.invalid"), "another application"),
        (plugin("gke-gcloud-auth-plugin"), "SERVER=gcp"),
    ],
)
def test_a_cloud_login_does_nothing_else(hub, user, cause):
    one = hub("--allow-cloud-login", f"{SERVER}=aws", "--allow-cloud-login", f"{SERVER}=azure")
    assert cause in refusal(one.flux, kubeconfig(user))


def test_workload_identity_needs_an_address_and_takes_no_service_account(hub, client_authority):
    one = hub("--allow-cloud-login", f"{SERVER}=aws")
    arn = "arn:aws:eks:eu-west-1:123456789012:cluster/prod"
    entries = {"provider": "aws", "cluster": arn, "address": SERVER}
    entries["ca.crt"] = client_authority.file.read_text()
    wanted = {"provider": "aws", "cluster": "prod", "region": "eu-west-1", "role": "", "profile": ""}
    assert one.read(IDENTITY, entries).user == {"cloud": wanted}
    assert "--allow-cloud-login" in refusal(hub().read, IDENTITY, entries)
    for change, cause in (
        ({"address": ""}, "lacks address"),
        ({"provider": "generic"}, "ServiceAccount"),
        ({"serviceAccountName": "a"}, "ServiceAccount"),
        ({"cluster": "prod"}, "not the ARN"),
    ):
        assert cause in refusal(one.read, IDENTITY, entries | change)


def test_a_supplied_cluster_wins_and_is_found_by_name_or_by_server(hub, tmp_path, monkeypatch):
    users = [{"name": "v", "user": {"token": "second"}}, *kubeconfig({"token": "first"})["users"]]
    file = tmp_path / "my config"
    file.write_text(json.dumps(kubeconfig(contexts=[_OTHER, *kubeconfig()["contexts"]], users=users)))
    monkeypatch.setenv("KEYHAUL_REMOTE_CLUSTER", f"fleet/prod={file}\nprod={file}#b\n")
    one = hub()
    assert one.flux("broken").user == {"token": "first"}
    assert one.argo("broken").user == {"token": "second"}
    by_server = ClusterRef(f"{SERVER}/", server=f"{SERVER}/", is_argo=True)
    assert one.read(by_server, None).user == {"token": "second"}
    assert one.read(ClusterRef("fleet/prod", is_argo=True), None) is None
    twice = hub("--remote-cluster", f"a={file}", "--remote-cluster", f"b={file}#b")
    assert "a and b have the same server" in refusal(twice.read, by_server, None)


def test_a_build_is_outdated_once_a_supplied_certificate_has_rotated(hub, tmp_path, client_authority):
    def rotate():
        for name, pem in zip(("crt", "key"), client_authority.issue("CN=own"), strict=True):
            (tmp_path / name).write_bytes(pem)

    rotate()
    user = {"client-certificate": "crt", "client-key": "key"}
    option = "--remote-cluster", f"prod={write_kubeconfig(tmp_path / 'own', {'server': SERVER}, user)}"
    lookup = Lookup((), "default", Redactor())
    context, reads = hub(*option).context.recording({})
    access_to(context, lookup, ARGO)
    assert hub(*option).context.has_same(reads, lookup, is_finished=True)
    rotate()
    assert not hub(*option).context.has_same(reads, lookup, is_finished=True)


def test_a_supplied_kubeconfig_needs_no_cloud_plugin_installed(hub, tmp_path):
    user = plugin(str(tmp_path / "gke-gcloud-auth-plugin"))
    one = hub("--remote-cluster", f"prod={write_kubeconfig(tmp_path / 'own', {'server': SERVER}, user)}")
    assert one.read(ARGO, None).user == {"cloud": {"provider": "gcp"}}


@pytest.mark.parametrize(
    "option",
    [
        "--remote-cluster=prod",
        f"--allow-cloud-login={SERVER}=other",
        *(f"--allow-cloud-login={each}=aws" for each in ("*", "https://*.com", "https://a.*", "http://a.b")),
        "--allow-cloud-login=https://10.0.*.1=aws",
        f"--allow-cloud-login={SERVER}/*=aws",
        *(f"--allow-exec-plugin={SERVER}={each}" for each in ("", "A=b", "*", "bin/login", "login 'a")),
    ],
)
def test_a_loose_option_is_refused(option):
    with pytest.raises(click.BadParameter):
        settings_of(option)


def test_check_reports_what_it_can_open(repo, age_key):
    labelled = {"namespace": "argocd", "labels": {"argocd.argoproj.io/secret-type": "cluster"}}
    clear = {
        "argo.yaml": secret("prod", labelled, server=SERVER, config='{"awsAuthConfig":{"clusterName":"a"}}'),
        "flux.yaml": secret("prod", {"namespace": "fleet"}, value=json.dumps(kubeconfig({"tokenFile": "a"}))),
    }
    only_data = "--encrypted-regex", "^stringData$"
    repo.write({f"hub/{name}": age_key.encrypt(text, name, *only_data) for name, text in clear.items()})
    unit = kustomization("apps", "./apps", namespace="fleet", kubeConfig={"secretRef": {"name": "prod"}})
    repo.write({"hub/apps.yaml": unit, "apps/map.yaml": config_map("map")})

    def refused(*options, **how):
        found = findings(repo, "hub", settings=settings_of("--offline", *options), **how)
        return sorted((each.message.split()[0], each.level) for each in found if "be used" in each.message)

    assert refused() == []
    assert refused(keys=[age_key.file]) == [(str(ARGO.holder), "warning"), (str(FLUX.holder), "error")]
    assert refused(f"--allow-cloud-login={SERVER}=aws", keys=[age_key.file]) == [(str(FLUX.holder), "error")]


def test_the_chart_mounts_kubeconfigs_and_passes_the_options(tmp_path):
    clusters = {
        "supplied": [{"name": "fleet/prod", "secretName": "a"}, {"name": "b", "secretName": "b", "key": "k"}],
        "allowCloudLogin": [f"{SERVER}=aws"],
        "allowExecPlugin": [_GRANT[1]],
        "shareWith": ["team"],
        "insecureKubeconfigTLS": True,
    }
    clusters["supplied"][1]["context"] = "test"
    values = {"image": {"repository": "a"}, "git": {"url": "git@example.invalid:a"}, "clusters": clusters}
    text = call(
        "helm", "template", CHART, "-s", "templates/deployment.yaml", "-f", "-", stdin=as_bytes(values)
    )
    pod = yaml.safe_load(text)["spec"]["template"]["spec"]
    (container,), volumes = pod["containers"], {each["name"]: each for each in pod["volumes"]}
    for mount in container["volumeMounts"]:
        if source := volumes[mount["name"]].get("secret"):
            ((key, path),) = (each.values() for each in source["items"])
            (folder := Path(f"{tmp_path}{mount['mountPath']}")).mkdir(parents=True)
            write_kubeconfig(folder / path, {"server": f"https://{source['secretName']}.{key}.invalid"}, {})
    ours = [
        each for each in container["args"] if each.startswith(("--remote", "--allow", "--share", "--ins"))
    ]
    settings = settings_of(*(each.replace("=/etc/", f"={tmp_path}/etc/") for each in ours))
    assert {name: (each.server, each.context) for name, each in settings.clusters.items()} == {
        "fleet/prod": ("https://a.value.invalid", None),
        "b": ("https://b.k.invalid", "test"),
    }
    others = f"--allow-cloud-login={SERVER}=aws", "--share-clusters-with=team", "--insecure-kubeconfig-tls"
    assert settings.cluster_rules == settings_of(*_GRANT, *others).cluster_rules
