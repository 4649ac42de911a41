"""What chart repositories and registries are allowed to do, beyond the usual."""

import json
from hashlib import sha256

import pytest

from keyhaul.errors import UnavailableError
from keyhaul.source import registry as client
from keyhaul.source.chart_cache import ChartCache
from keyhaul.source.download import Access, download
from tests.support.forker import forked
from tests.support.helm import from_repository, package, registry, release, source
from tests.support.tools import call


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with registry(folder) as address:
        call("helm", "push", package(folder, "1.0.0"), f"oci://{address}/team", "--plain-http")
        yield address


def at(host):
    return client.Registry(
        f"oci://{host}/team/app", None, Access(), insecure=True, seconds=60, cache=ChartCache(host)
    )


def expand(repo, url, **how):
    repo.write({"all.yaml": source("HelmRepository", url) + release(chart=from_repository("1.x"))})
    return forked("render", repo.path, "--expand-charts", **how)


def test_tags_are_paged_without_a_link(host, monkeypatch):
    for tag in ("1.1.0", "1.2.0"):
        call("crane", "tag", f"{host}/team/app:1.0.0", tag)
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    assert at(host).resolve("1.x") == "1.2.0"


def test_a_registry_that_ignores_paging_is_asked_twice_at_most(web, monkeypatch):
    web.files.write({"v2/team/app/tags/list": json.dumps({"tags": ["1.0.0", "1.1.0"]})})
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    assert (at(web.url.removeprefix("http://")).resolve("1.x"), len(web.asked)) == ("1.1.0", 2)


def test_a_chart_that_an_old_helm_pushed(web):
    layer = {"mediaType": "application/tar+gzip", "digest": f"sha256:{sha256(b'chart').hexdigest()}"}
    web.files.write({"v2/team/app/manifests/1.0.0": json.dumps({"layers": [layer]})})
    web.files.write({f"v2/team/app/blobs/{layer['digest']}": "chart"})
    assert at(web.url.removeprefix("http://")).archive("1.0.0") == b"chart"


def test_an_index_may_point_into_a_registry(repo, web, host):
    entry = {"version": "1.0.0", "urls": [f"oci://{host}/team/app:1.0.0"]}
    web.files.write({"index.yaml": json.dumps({"entries": {"app": [entry]}})})
    assert "colour: red" in expand(repo, web.url).out


def test_a_registrys_api_may_be_on_another_host(repo, web, host):
    name = web.url.removeprefix("http://")
    for pages in ({}, {"v2/team/app/tags/list": "<html>Welcome</html>"}):
        web.files.write(pages)
        assert "set KEYHAUL_REGISTRY_HOSTS=NAME=HOST" in expand(repo, f"oci://{name}/team", status=1).err

    web.asked.clear()
    hosts = {"KEYHAUL_REGISTRY_HOSTS": f"other.test=mirror.test, {name}={host}"}
    assert "colour: red" in expand(repo, f"oci://{name}/team", env=hosts).out
    for wrong in (f"http://{host}", "127.0.0.1:99999"):
        hosts = {"KEYHAUL_REGISTRY_HOSTS": f"{name}={wrong}"}
        assert "must be a list of NAME=HOST" in expand(repo, f"oci://{name}/team", env=hosts, status=1).err
    assert web.asked == []


def test_a_repositorys_query_goes_with_each_request_and_into_no_error(repo, web):
    assert "t0ken" not in expand(repo, f"{web.url}/?sig=t0ken", status=1).err
    package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    assert "colour: red" in expand(repo, f"{web.url}?sig=t0ken").out
    assert web.asked[-2:] == ["/index.yaml?sig=t0ken", "/app-1.0.0.tgz?sig=t0ken"]


def test_a_busy_server_is_asked_again_unless_it_wants_too_long(web):
    web.files.write({"file": "content"})
    web.refusals = [(429, "0"), (503, "")]
    assert download(f"{web.url}/file", 60).content() == b"content"
    web.refusals = [(429, "3600")]
    with pytest.raises(UnavailableError, match="answered 429"):
        download(f"{web.url}/file", 60).content()
    assert len(web.asked) == 4
