"""Which chart the index of an HTTP repository gives."""

import json

import pytest
import yaml

from keyhaul.source import chart_index
from keyhaul.source.chart_index import ChartIndex, chosen
from tests.support.argo import application
from tests.support.forker import forked
from tests.support.helm import from_repository, package, release, source

VERSION = {
    "templates/v.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'is-{{ .Chart.Version }}'}}"
}


def publish(web, *versions, **fields):
    entries = [
        {"version": each, "urls": [package(web.files.path, each, VERSION).name], **fields}
        for each in versions
    ]
    web.files.write({"index.yaml": yaml.safe_dump({"entries": {"app": entries}})})


def expand(repo, web, wanted, **how):
    repo.write({"all.yaml": source("HelmRepository", web.url) + release(chart=from_repository(wanted))})
    return forked("render", repo.path, "--expand-charts", **how)


def test_a_date_is_a_version_to_argo_cd_and_not_to_flux(repo, web):
    publish(web, "20240101", "1.2.0")
    assert "is-1.2.0" in expand(repo, web, ">=1.0.0").out
    assert "is-20240101" in expand(repo, web, "20240101").out
    chart = {"repoURL": web.url, "path": "", "chart": "app", "targetRevision": ">=1.0.0"}
    assert "is-20240101" in forked("render", repo.write({"all.yaml": application(source=chart)}).path).out


@pytest.mark.parametrize(("as_flux", "version"), [(True, "1.0.0+b"), (False, "1.0.0+a")])
def test_of_equal_versions_flux_takes_the_last_created(as_flux, version):
    entries = [
        {"version": "1.0.0+a", "created": "2026-01-01T03:00:00+05:00"},
        {"version": "1.0.0+b", "created": "2026-01-01T00:00:00.123456789Z"},
        {"version": "1.0.0+c"},
        {"version": "0.9.0", "created": "2027-01-01T00:00:00Z"},
    ]
    assert chosen(entries, "*", as_flux=as_flux)["version"] == version


def test_a_json_index_is_parsed_once_and_not_as_yaml(monkeypatch):
    charts = {name: [{"version": "1.0.0", "description": "\U0001f600", "urls": [name]}] for name in "ab"}
    index = ChartIndex(json.dumps({"entries": charts}, indent=2).encode())
    monkeypatch.delattr(chart_index, "load_yaml")
    assert index.entries("a")[0]["urls"] == ["a"]
    monkeypatch.delattr(chart_index, "json")
    assert (index.entries("b")[0]["urls"], index.entries("c")) == (["b"], [])


def test_an_archive_that_its_index_does_not_describe_is_refused(repo, web):
    publish(web, "1.0.0", digest="a" * 64)
    error = expand(repo, web, "1.0.0", status=1).err
    assert "the archive of app 1.0.0 does not have the digest" in error
    assert "Flux and Argo CD do not compare the two, and would install it" in error
