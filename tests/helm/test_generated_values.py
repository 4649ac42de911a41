"""A generated value follows what feeds it, and nothing else. What a chart makes only once is not pruned."""

import base64
import gzip
import io
import json
import re
import tarfile

import bcrypt
import pytest
from cryptography import x509

from tests.helm.test_templated_charts import CHART, OWN, Charted, has, holding, inventory, seen
from tests.support.argo import synced_application
from tests.support.cluster import actions
from tests.support.manifests import crd
from tests.support.trees import folders


@pytest.fixture(params=["application", "helmCharts"])
def app(request, cluster, repo):
    return Charted(cluster, repo, request.param)


@pytest.fixture
def application(cluster, repo):
    return Charted(cluster, repo, "application")


def forget(cluster):
    """As on a takeover."""
    older = {key: value for key, value in inventory(cluster).items() if key != "generated"}
    data = {"inventory": base64.b64encode(gzip.compress(json.dumps(older).encode())).decode()}
    cluster.request("PATCH", cluster.path("secrets", f"keyhaul-{cluster.name}", "keyhaul"), {"data": data})


def opens(line, password):
    return bcrypt.checkpw(password.encode(), line.partition(":")[2].encode())


def test_a_password_follows_only_what_feeds_it(app, cluster):
    template = "{{ $password := randAlphaNum 16 }}\n" + holding(
        "Secret",
        "db",
        password="$password",
        url='printf "db://u:%s@%s" $password .Values.host',
        auth="htpasswd .Values.host $password",
        sized="randAlpha (int .Values.size)",
        templated="tpl .Values.token .",
        file='.Files.Get "motd"',
    )
    values = {"host": "one", "size": 10, "token": "{{ uuidv4 }}"}
    app.write(template, values).sync()
    first = cluster.secret("db")
    app.repo.write(
        {
            f"{each}/values-staging.yaml": "a: 1\n"
            for each in ("app", "app/charts/app")[: 1 + (app.dialect != "application")]
        }
    )
    app.sync()
    assert cluster.secret("db") == first
    app.write(seen(a="1") + template, values | {"host": "two", "size": 20}).sync()
    second = cluster.secret("db")
    assert len(second["sized"]) == 20
    assert second == first | {
        "url": f"db://u:{first['password']}@two",
        "auth": "two" + first["auth"].removeprefix("one"),
        "sized": second["sized"],
    }


@pytest.mark.parametrize("event", ["rename", "takeover", "edit"])
def test_a_hash_or_certificate_follows_what_git_declares(application, cluster, repo, event):
    template = '{{ $password := randAlphaNum 16 }}{{ $ca := genCA "ca" 9 }}'
    template += "{{ $leaf := genSignedCert .Values.given nil nil 9 $ca }}\n" + holding(
        "Secret",
        "db",
        auth='htpasswd "u" .Values.given',
        steady='htpasswd "u" "steady"',
        sealed='encryptAES "key" .Values.given',
        password="$password",
        own='htpasswd "u" $password',
        ca="$ca.Cert",
        leaf="$leaf.Cert",
        signing='genPrivateKey "ecdsa"',
    )
    application.write(template, {"given": "old"}).sync()
    first = cluster.secret("db")
    application.write(template, {"given": "new"})
    if event == "rename":
        source = {"path": "app", "helm": {"valuesObject": {"given": "new"}}}
        repo.write(folders(root=synced_application(cluster, repo, "renamed", source)))
    elif event == "takeover":
        forget(cluster)
    application.sync()
    second = cluster.secret("db")
    assert opens(second["auth"], "new")
    assert {key for key in first if first[key] != second[key]} == {"auth", "sealed", "ca", "leaf"}
    ca, leaf = (x509.load_pem_x509_certificate(second[each].encode()) for each in ("ca", "leaf"))
    leaf.verify_directly_issued_by(ca)
    assert leaf.subject.rfc4514_string() == "CN=new"


def test_a_value_that_cannot_be_seen_into_is_not_guessed_at(application, cluster):
    template = "{{ $salt := randAlpha 8 }}\n"
    template += holding("Secret", "db", salt="$salt", hash="print $salt .Values.given | sha256sum")

    def refused(answer):
        before = cluster.secret("db")
        assert f"keyhaul.dev/generated={answer}" in application.sync(status=1).out
        assert cluster.secret("db") == before
        cluster.patch("secrets", "db", {"metadata": {"annotations": {"keyhaul.dev/generated": answer}}})
        application.sync()
        return cluster.secret("db")

    application.write(template, {"given": "old"}).sync()
    first = cluster.secret("db")
    forget(cluster)
    assert refused("keep") == first
    application.write(template, {"given": "new"})
    assert not refused("redraw").items() & first.items()


def test_a_new_digest_is_not_made_of_another_draw_than_the_password_in_use(application, cluster):
    template = "{{ $password := randAlpha 8 }}\n" + holding("Secret", "db", password="$password")
    application.write(template).sync()
    application.write(template + holding("Secret", "digest", a="sha256sum $password"))
    assert "already in use" in application.sync(status=1).out


def test_a_packed_subchart_with_shared_helpers_keeps_its_values(app, cluster, tmp_path):
    template = """{{- $strong := printf "%s%s" (randAlpha 3 | lower) (randAscii 9 | substr 2 9) | shuffle }}
{{- $password := randAlphaNum 12 }}{{ $ca := genCA "ca" 9 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  strong: {{ $strong | b64enc | quote }}
  twice: {{ randAlphaNum 32 | sha256sum | b64enc | b64enc }}
  ca: {{ $ca.Cert | b64enc }}
stringData:
  config: |
    host: {{ .Values.host }}
    since: {{ now }}
    port: {{ randInt 1 3 }}
    auth: {{ printf "%s:%s" .Values.host $password | b64enc }}
    password: "{{ $password }}"
    key: |{{ $ca.Key | nindent 6 }}
"""
    with tarfile.open(tmp_path / "sub.tgz", "w:gz") as tar:
        for name, text in {"Chart.yaml": CHART.replace("app", "sub"), "templates/a.yaml": template}.items():
            info = tarfile.TarInfo(f"sub/{name}")
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    chart = "app" if app.dialect == "application" else "app/charts/app"
    app.repo.write({f"{chart}/charts/sub-1.0.0.tgz": (tmp_path / "sub.tgz").read_bytes()})

    def sync(host):
        app.write(seen(a="1"), {"sub": {"host": host}}).sync()
        return cluster.secret("db")

    first, second = sync("one"), sync("three")
    password = re.search('password: "(.*)"', first["config"])[1]
    old, new = (base64.b64encode(f"{host}:{password}".encode()).decode() for host in ("one", "three"))
    assert second == first | {"config": first["config"].replace(": one", ": three").replace(old, new)}
    forget(cluster)
    assert sync("three") == second


def test_a_stamp_is_renewed_with_the_objects_and_not_with_an_unused_value(application, cluster):
    template = holding("Secret", "db", password="randAlpha 16") + seen(a=".Values.a", at="now | unixEpoch")

    def sync(**values):
        application.write(template, values).sync()
        return cluster.secret("db"), application.seen()["at"]

    first = sync(a=1)
    assert sync(a=1, unused=1) == first
    second = sync(a=2)
    assert (second[0], second[1] > first[1]) == (first[0], True)


HELPED = f'(dig "data" "password" "" ({OWN}) | b64dec | default .Values.given | default (randAlphaNum 16))'


@pytest.mark.parametrize(
    "template",
    [
        holding("Secret", "db", password=HELPED),
        f"{{{{ if not ({OWN}) }}}}\n{holding('Secret', 'db', password=HELPED)}{{{{ end }}}}\n",
    ],
    ids=["helper", "made once"],
)
def test_a_deleted_secret_comes_back_as_it_was_last_synced(app, cluster, template):
    def restored():
        cluster.request("DELETE", cluster.path("secrets", "db"))
        app.sync()
        return cluster.secret("db")["password"]

    template += seen(a=".Values.a")
    app.write(template, {"given": "declared", "a": 1}).sync()
    app.write(template, {"a": 2}).sync()
    assert restored() == "declared"
    cluster.patch("secrets", "db", {"stringData": {"password": "rotated!"}})
    app.sync()
    assert restored() == "rotated!"
    app.write(template, {"given": "declared again", "a": 2})
    assert restored() == "declared again"


def test_what_is_made_only_while_a_list_is_empty_is_not_pruned(app, cluster):
    made = holding("Secret", "db", password="randAlpha 16") + holding("ConfigMap", "sibling", a="1")
    condition = '{{ if not (lookup "v1" "Secret" .Release.Namespace "").items }}\n'
    app.write(condition + made + "{{ end }}\n" + seen(a="1")).sync()
    first = cluster.get("secrets", "db")
    app.sync()
    assert (cluster.get("secrets", "db"), cluster.names()) == (first, ["seen", "sibling"])
    assert actions(app.write(condition + "{{ end }}\n" + seen(a="1")).sync())["db"] == "pruned"


@pytest.mark.parametrize("looks_up", ["1", f"len ({OWN})"], ids=["plain", "with lookup"])
def test_a_crd_that_is_shipped_only_while_its_api_is_missing_stays(app, cluster, looks_up):
    group = f"{cluster.name}.example.com"
    once = crd(group) + holding("ConfigMap", "operator", a="1")
    template = f"{{{{ if not ({has(f'{group}/v1')}) }}}}\n{once}{{{{ end }}}}\n"
    app.write(template + seen(served=has(f"{group}/v1"), other=looks_up)).sync()
    assert actions(app.sync()) == {"seen": "unchanged"}
    assert (app.seen()["served"], cluster.names()) == ("true", ["operator", "seen"])
