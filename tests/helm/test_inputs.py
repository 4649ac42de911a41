"""Names, values and charts, through `render --expand-charts` where no cluster is needed."""

import base64
import hashlib
import io
import json
import tarfile
from http.server import SimpleHTTPRequestHandler

import pytest
import yaml

from keyhaul.build.charts.chart import crd_files, unpack
from keyhaul.dialects.helm.release import ValuesSource
from keyhaul.dialects.helm.units import read_release
from keyhaul.dialects.helm.values import merge_values
from keyhaul.errors import InputError
from keyhaul.model import Manifest, Mask
from keyhaul.source.download import basic
from keyhaul.source.versions import best_match
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.helm import (
    BOOTSTRAP,
    VALUES_ONLY,
    chart_files,
    from_repository,
    package,
    registry,
    release,
    source,
)
from tests.support.kustomize import CANARY, under
from tests.support.manifests import config_map, manifest, secret
from tests.support.relay import running
from tests.support.repository import Repository
from tests.support.tools import call
from tests.support.web import Web

LOGIN = secret("login", username="user", password=CANARY)


def expand(repo, *options, **how):
    return forked("render", repo.path, "--expand-charts", "-o", "json", *options, **how)


def data_of(result, name="app"):
    return next(
        each["data"]
        for each in result.json["items"]
        if (each["kind"], each["metadata"]["name"]) == ("ConfigMap", name)
    )


@pytest.mark.parametrize(
    ("api", "spec", "expected"),
    [
        ("helm.toolkit.fluxcd.io/v2", {}, ("app", "home", "home")),
        ("helm.toolkit.fluxcd.io/v2beta1", {"targetNamespace": "home"}, ("home-app", "home", "home")),
        ("helm.toolkit.fluxcd.io/v2beta2", {"targetNamespace": "away"}, ("away-app", "away", "home")),
        (
            "helm.toolkit.fluxcd.io/v2",
            {"releaseName": "given", "storageNamespace": "store"},
            ("given", "home", "store"),
        ),
        (
            "helm.toolkit.fluxcd.io/v2",
            {"targetNamespace": "a" * 50},
            ("a" * 40 + "-" + hashlib.sha256(b"a" * 50 + b"-app").hexdigest()[:12], "a" * 50, "home"),
        ),
        ("helm.fluxcd.io/v1", {}, ("home-app", "home", "home")),
        ("helm.fluxcd.io/v1", {"targetNamespace": "away"}, ("home-away-app", "away", "away")),
    ],
)
def test_release_names_and_namespaces(api, spec, expected):
    chart = {"repository": "r", "name": "n"} if api.endswith("v1") else from_repository()
    body = {
        "apiVersion": api,
        "kind": "HelmRelease",
        "metadata": {"name": "app"},
        "spec": {"chart": chart, **spec},
    }
    found = read_release(Manifest(body, "app.yaml", 1, Mask()), "home")
    assert (found.name, found.target_namespace, found.storage_namespace) == expected


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.b", "text"),
        ("a", "007"),
        ("a", "42"),
        ("a", "True"),
        ("a", "1.5"),
        (r"a\.b.c[1].d", "x"),
        ("a", "{x,2}"),
        ("a", r"x\,y"),
        ("a", "x,b.c=y"),
        ("a", "k=v=="),
        ("a", "two\nlines"),
        ("a", ""),
    ],
)
def test_a_target_path_is_read_as_helm_reads_set(tmp_path, path, text):
    chart = Repository(tmp_path).write(
        {"Chart.yaml": chart_files()["Chart.yaml"], "templates/a.yaml": "values: {{ toJson .Values }}"}
    )
    expected = yaml.safe_load(call("helm", "template", chart.path, "--set", f"{path}={text}"))["values"]
    assert merge_values({}, [(ValuesSource("Secret", "s", target_path=path), text)]) == expected


def test_quoted_and_literal_values_stay_text_and_so_does_what_helm_refuses():
    at = ValuesSource("Secret", "s", target_path="a")
    assert merge_values({}, [(at, "'42'")]) == {"a": "42"}
    assert merge_values({}, [(at._replace(literal=True), "{a,b}\\")]) == {"a": "{a,b}\\"}
    assert merge_values({}, [(at, "pass,word")]) == {"a": "pass,word"}


VERSIONS = [
    "0.1.0",
    "0.1.5",
    "0.2.0",
    "1.0.0",
    "1.2.0",
    "1.2.9",
    "1.10.0",
    "2.0.0-rc.2",
    "2.0.0-rc.10",
    "v1.11.0",
]
RANGES = [
    "",
    "*",
    "1.2",
    "1.x",
    "~1.2.0",
    "^0.1.0",
    "^1.2",
    ">=1.0.0, <1.10",
    "> 0.1 < 1",
    "<=1.2",
    "0.1 - 1.2",
    "1.0.0 || 0.2.x",
    ">=2.0.0-0",
    "!=1.11.0",
    "3.x",
]


def test_version_ranges_are_read_as_helm_reads_them(web, tmp_path):
    entries = [
        {"apiVersion": "v2", "name": "app", "version": each, "urls": [f"{each}.tgz"]} for each in VERSIONS
    ]
    web.files.write({"index.yaml": yaml.safe_dump({"apiVersion": "v1", "entries": {"app": entries}})})
    call("helm", "repo", "add", "test", web.url)
    for wanted in RANGES:
        found = json.loads(
            call(
                "helm",
                "search",
                "repo",
                "test/app",
                "-o",
                "json",
                *([f"--version={wanted}"] if wanted else []),
            )
        )
        assert (wanted, best_match(VERSIONS, wanted)) == (wanted, found[0]["version"] if found else None)


def test_render_prints_a_release_as_it_is_or_what_it_installs(charted, age_key):
    text = release(values={"password": CANARY, "colour": CANARY})
    charted.write({"app.yaml": age_key.encrypt(text, "app.yaml", "--encrypted-regex", "^values$")})
    (printed,) = forked("render", charted.path, "--keys", age_key.file, "-o", "json").json["items"]
    assert (printed["kind"], printed["spec"]["values"]["password"]) == ("HelmRelease", "<masked>")
    masked = expand(charted, "--keys", age_key.file)
    assert data_of(masked) == {"version": "1.0.0", "colour": "<masked>"}
    assert CANARY not in masked.out
    assert data_of(expand(charted, "--keys", age_key.file, "--show-secrets"))["colour"] == CANARY


def test_values_files_may_be_encrypted_and_replace_the_charts_own(charted, age_key):
    chart = {
        "spec": {
            "chart": "chart",
            "sourceRef": BOOTSTRAP,
            "valuesFiles": ["chart/values.yaml", "env/prod.yaml"],
        }
    }
    charted.write({"app.yaml": release(chart=chart), "env/prod.yaml": age_key.encrypt(f"colour: {CANARY}")})
    assert data_of(expand(charted, "--keys", age_key.file))["colour"] == "<masked>"
    assert data_of(expand(charted, "--keys", age_key.file, "--show-secrets"))["colour"] == CANARY
    assert "env/prod.yaml: HelmRelease/default/app: no key opens" in expand(charted, status=1).err


def test_an_http_repository_with_a_login_a_range_and_a_cache(repo, web, tmp_path, home):
    with running(Web(tmp_path / "mirror")) as mirror:
        for version in ("1.0.0", "1.1.0", "2.0.0"):
            package(mirror.files.path, version)
        call("helm", "repo", "index", mirror.files.path, "--url", "MIRROR")
        web.files.write(
            {
                "index.yaml": (mirror.files.path / "index.yaml")
                .read_text()
                .replace("MIRROR", f"{web.url}/to/{mirror.url}")
            }
        )
        web.login = basic("user", CANARY)
        assert (
            "answered 401"
            in expand(
                repo.write(
                    {"all.yaml": source("HelmRepository", web.url) + release(chart=from_repository("1.x"))}
                ),
                status=1,
            ).err
        )
        repo.write(
            {
                "all.yaml": source("HelmRepository", web.url, secretRef={"name": "login"})
                + LOGIN
                + release(chart=from_repository("1.x"))
            }
        )
        assert [data_of(expand(repo))["version"] for _ in range(2)] == ["1.1.0", "1.1.0"]
        assert (mirror.asked, mirror.authorizations) == (["/app-1.1.0.tgz"], {None})
        (cached,) = (home / ".cache/keyhaul/charts").iterdir()
        cached.write_bytes(b"damaged")
        (mirror.files.path / "app-1.1.0.tgz").write_bytes(package(tmp_path, "6.6.6").read_bytes())
        assert "does not have the digest" in expand(repo, status=1).err
    assert "--offline" in expand(repo, "--offline", status=1).err


def test_an_oci_repository_by_tag_range_and_digest(repo, tmp_path):
    with registry(tmp_path) as host:
        for version in ("1.0.0", "1.1.0+build", "2.0.0"):
            call("helm", "push", package(tmp_path, version), f"oci://{host}/team", "--plain-http")
        digest = call("crane", "digest", f"{host}/team/app:1.0.0").decode().strip()
        newest = call("crane", "digest", f"{host}/team/app:2.0.0").decode()
        text = source("HelmRepository", f"oci://{host}/team", type="oci") + release(
            "range", chart=from_repository("~1")
        )
        for name, ref in (("tag", {"tag": "2.0.0"}), ("digest", {"digest": digest})):
            text += source("OCIRepository", f"oci://{host}/team/app", name, ref=ref) + release(
                name, chartRef={"kind": "OCIRepository", "name": name}
            )
        text += manifest(
            "source.toolkit.fluxcd.io/v1", "HelmChart", "c", **from_repository("1.0.0")
        ) + release("chart", chartRef={"kind": "HelmChart", "name": "c"})
        result = expand(repo.write({"all.yaml": text}))
    assert [data_of(result, name)["version"] for name in ("range", "tag", "digest", "chart")] == [
        "1.1.0+build",
        f"2.0.0+{newest[7:19]}",
        f"1.0.0+{digest[7:19]}",
        "1.0.0",
    ]


def test_a_registry_that_wants_a_token_gets_the_login_for_its_own_host(repo, web, tmp_path):
    """crane has no logins, so this front adds the token exchange and redirects to it."""
    with registry(tmp_path) as host:
        call("helm", "push", package(tmp_path, "1.0.0"), f"oci://{host}/team", "--plain-http")

        class Front(SimpleHTTPRequestHandler):
            def do_GET(self):
                given = self.headers["Authorization"]
                if self.path.startswith("/token?") and given == basic("user", CANARY):
                    self.path = "/token"
                    return super().do_GET()
                self.send_response(307 if given == "Bearer granted" else 401)
                self.send_header("WWW-Authenticate", f'Bearer realm="{web.url}/token",service="test"')
                self.send_header("Location", f"http://{host}{self.path}")
                return self.end_headers()

        web.RequestHandlerClass = lambda *arguments: Front(*arguments, directory=web.files.path)
        web.files.write({"token": '{"token": "granted"}'})
        front = web.url.removeprefix("http://")
        for known_host, status in ((front, 0), (f"{front}/any/path", 0), ("other.invalid", 1)):
            config = json.dumps(
                {"auths": {known_host: {"auth": base64.b64encode(f"user:{CANARY}".encode()).decode()}}}
            )
            text = source(
                "HelmRepository",
                f"oci://{front}/team",
                type="oci",
                insecure=True,
                secretRef={"name": "login"},
            )
            repo.write(
                {
                    "all.yaml": text
                    + secret("login", **{".dockerconfigjson": config})
                    + release(chart=from_repository("1.0.0"))
                }
            )
            assert ("answered 401" in expand(repo, status=status).err) == bool(status)


def test_a_chart_in_git_gets_its_dependencies(charted, web):
    for version in ("1.0.0", "1.1.0"):
        package(web.files.path, version, {"templates/all.yaml": config_map("remote", version=version)})
    call("helm", "repo", "index", web.files.path)
    needs = [
        {"name": "app", "alias": "remote", "version": "1.x", "repository": web.url},
        {"name": "lib", "version": "1.0.0", "repository": "file://../lib"},
    ]
    charted.write(
        under(
            "lib",
            {
                "Chart.yaml": "apiVersion: v2\nname: lib\nversion: 1.0.0",
                "templates/a.yaml": config_map("local", a="b"),
            },
        )
    )
    charted.write(
        {
            "chart/Chart.yaml": yaml.safe_dump(
                {"apiVersion": "v2", "name": "top", "version": "1.0.0", "dependencies": needs}
            ),
            "app.yaml": release(),
        }
    )
    result = expand(charted)
    assert (data_of(result, "remote"), data_of(result, "local")) == ({"version": "1.1.0"}, {"a": "b"})
    charted.write({"chart/Chart.lock": yaml.safe_dump({"dependencies": [{**needs[0], "version": "1.0.0"}]})})
    assert data_of(expand(charted), "remote") == {"version": "1.0.0"}


@pytest.mark.parametrize(("ref", "version"), [({"branch": "main"}, "3.0.0"), ({"semver": "2.x"}, "2.0.0")])
def test_a_chart_in_another_git_repository(repo, tmp_path, ref, version):
    other = Repository(tmp_path / "served/charts")
    for each in ("2.0.0", "3.0.0"):
        other.write(under("app", chart_files(each))).commit()
        other.git("tag", f"v{each}")
    with https_server(tmp_path / "served", tmp_path, ("user", CANARY)) as server:
        text = (
            source(
                "GitRepository",
                server.url("charts", login=False),
                ref=ref,
                secretRef={"name": "login"},
            )
            + LOGIN
        )
        repo.write(
            {
                "all.yaml": text
                + release(
                    chart={"spec": {"chart": "app", "sourceRef": {"kind": "GitRepository", "name": "charts"}}}
                )
            }
        )
        assert data_of(expand(repo, env=server.env))["version"] == version


@pytest.mark.parametrize(
    ("spec", "folder"),
    [
        ({"chart": {"spec": {"chart": "app", "sourceRef": {"kind": "GitRepository", "name": "charts"}}}}, ""),
        ({"chartRef": {"kind": "OCIRepository", "name": "charts"}}, "app"),
    ],
)
def test_a_local_folder_stands_in_for_a_charts_source(repo, tmp_path, spec, folder):
    other = Repository(tmp_path / "local").write(under("app", chart_files("4.0.0")))
    repo.write({"all.yaml": release(**spec)})
    result = expand(repo, "--offline", "--source", f"charts={other.path / folder}")
    assert data_of(result)["version"] == "4.0.0"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kubeConfig": {"secretRef": {"key": "value"}}}, "spec.kubeConfig"),
        (
            {"chart": {"spec": {"chart": ".", "sourceRef": BOOTSTRAP, "verify": {}}}},
            "only with a HelmRepository",
        ),
        ({"chart": from_repository()}, "HelmRepository/default/charts is not in the repository"),
        ({"chart": {"spec": {"chart": "../out", "sourceRef": BOOTSTRAP}}}, "leads outside the repository"),
        ({"chart": {"spec": {"chart": ".", "sourceRef": BOOTSTRAP}}}, "has no Chart.yaml"),
        ({"maxHistory": "many"}, "spec.maxHistory: the value must be a whole number"),
        ({"releaseName": "--kube-token=x"}, "the release's name is not"),
        ({"timeout": "soon"}, "not a duration"),
    ],
)
def test_a_bad_release_fails_alone(charted, spec, message):
    result = expand(charted.write({"bad.yaml": release("bad", **spec), "app.yaml": release()}), status=1)
    assert message in result.err
    assert data_of(result)["colour"] == "red"


def test_fields_that_are_not_honoured_are_named(charted, age_key):
    text = release(novelty={"enable": True}, upgrade={"novelty": "x"}, values={"password": "x"})
    result = expand(
        charted.write({"app.yaml": age_key.encrypt(text, "app.yaml", *VALUES_ONLY)}), "--keys", age_key.file
    )
    assert "not honoured: spec.novelty, spec.upgrade.novelty" in result.err


def test_an_archive_cannot_write_outside_its_folder():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("app/../../escape"))
    for archive, message in ((buffer.getvalue(), "leads outside"), (b"junk", "not a whole")):
        with pytest.raises(InputError, match=message):
            unpack(archive)


def test_the_crds_of_a_subchart_that_is_switched_off_are_left_out():
    members = {
        "Chart.yaml": b"dependencies: [{name: sub, condition: sub.enabled}]",
        "values.yaml": b"sub: {enabled: false}",
        "crds/own.yaml": b"own",
        "charts/sub/Chart.yaml": b"name: sub",
        "charts/sub/crds/a.yaml": b"sub",
    }
    assert list(crd_files(members, {})) == [b"own"]
    assert list(crd_files(members, {"sub": {"enabled": True}})) == [b"own", b"sub"]


@pytest.mark.parametrize("scheme", ["oci", "http"])
@pytest.mark.parametrize("options", [(), ("--offline",)])
def test_a_password_in_a_repositorys_address_is_not_shown(repo, scheme, options):
    text = source("HelmRepository", f"{scheme}://user:{CANARY}@127.0.0.1:9/team")
    result = expand(repo.write({"all.yaml": text + release(chart=from_repository())}), *options, status=1)
    is_outage = scheme == "http" and not options
    assert ("HelmRepository/default/charts" if is_outage else "HelmRelease/default/app") in result.err
    assert CANARY not in result.err


def test_an_error_does_not_quote_an_encrypted_chart_name(repo, age_key):
    text = release(chart={"spec": {"chart": f"./{CANARY}", "sourceRef": BOOTSTRAP}})
    repo.write({"release.yaml": age_key.encrypt(text)})
    said = expand(repo, "--keys", age_key.file, status=1).err
    assert "release.yaml" in said
    assert "HelmRelease/default/app" in said
    assert "<masked>" in said
    assert CANARY not in said
