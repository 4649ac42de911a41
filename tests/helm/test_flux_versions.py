"""The digest or commit that Flux adds to .Chart.Version."""

import pytest

from keyhaul.build.charts.chart import Chart, document
from keyhaul.dialects.helm.suffix import number_of, with_version
from keyhaul.source.chart_cache import ChartCache, Layer
from tests.support.cluster import results
from tests.support.helm import BOOTSTRAP, chart_files, helm, history, package, registry, release, source
from tests.support.tools import call
from tests.support.trees import sync_tree


def version(cluster):
    return cluster.get("configmaps", "app")["data"]["version"]


@pytest.mark.parametrize("was_installed", [False, True])
def test_an_oci_repository_adds_its_digest(cluster, repo, tmp_path, was_installed):
    with registry(tmp_path) as host:

        def publish(number):
            call("helm", "push", package(tmp_path, number), f"oci://{host}/team", "--plain-http")
            return f"{number}+{call('crane', 'digest', f'{host}/team/app:{number}').decode()[7:19]}"

        def sync(number, **values):
            text = source("OCIRepository", f"oci://{host}/team/app", ref={"tag": number}, insecure=True)
            text += release(chartRef={"kind": "OCIRepository", "name": "charts"}, values=values)
            sync_tree(cluster, repo.write({"root/app.yaml": text}))
            return version(cluster)

        first = publish("1.0.0")
        if was_installed:
            helm(cluster, "install", "app", tmp_path / "app-1.0.0.tgz")
        assert sync("1.0.0") == sync("1.0.0", colour="blue") == ("1.0.0" if was_installed else first)
        assert publish("1.1.0") == sync("1.1.0")


def test_a_chart_that_goes_by_revision_has_the_commit_that_changed_it(cluster, repo):
    def declared(**values):
        chart = {"spec": {"chart": "./chart", "sourceRef": BOOTSTRAP, "reconcileStrategy": "Revision"}}
        return {"root/app.yaml": release(chart=chart, values=values)}

    def sync(files):
        commit = repo.write(files).commit()
        sync_tree(cluster, repo.url)
        return f"1.0.0+{commit[:12]}"

    chart = {f"chart/{name}": text for name, text in chart_files("v1.0.0+own").items()}
    first = sync(chart | declared() | {"chart/app.conf": "a"})
    sync({"README.md": "another commit"})
    assert (version(cluster), history(cluster)) == (first, ["deployed"])
    assert not results(cluster.diff(repo, "--path=root", status=0)).get("ConfigMap/app")
    sync(declared(colour="blue"))
    assert cluster.get("configmaps", "app")["data"] == {"version": first, "colour": "blue"}
    assert sync({"chart/app.conf": "b"}) == version(cluster)


@pytest.mark.parametrize(
    ("written", "number"), [("v1.2", "1.2.0"), ("1", "1.0.0"), ("1.2.3-rc.1+x", "1.2.3-rc.1"), ("latest", "")]
)
def test_a_version_is_spelled_as_flux_spells_it(written, number):
    assert number_of(written) == number


@pytest.mark.parametrize("text", ['{"name": "a", "version": "1"}', "version:\n  '1'\nname: a\n"])
def test_any_form_of_chart_yaml_takes_a_version(text):
    chart = with_version(Chart.of({"Chart.yaml": text.encode()}), "1.0.0+a")
    assert document(chart.members, "Chart.yaml") == {"name": "a", "version": "1.0.0+a"}


def test_the_copy_for_an_outage_knows_its_digest():
    cache = ChartCache("oci://127.0.0.1/app")
    cache.pin("1.0.0", Layer.of(b"chart", "sha256:abc"))
    assert (cache.pinned("1.0.0"), cache.pinned("1.0.0").manifest) == (b"chart", "sha256:abc")
