"""The chart's alerts and dashboard, in a real Prometheus that scrapes the agent's listener."""

import json
import re
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml
from msgspec.structs import replace

from keyhaul.problems import Problem
from keyhaul.programs.process import serving
from keyhaul.state.report import Health, SpokeResult
from tests.agent.test_chart import CHART, as_input
from tests.support.cluster import eventually
from tests.support.serving import changed, free_address, served, unit
from tests.support.tools import call

WEB = "HelmRelease/shop/web"
SCRAPED = ("broken", "healthy", "standby")
"""Each is a release in the namespace of that name."""


def rendered(kind, namespace="broken", **values):
    text = call("helm", "template", "keyhaul", CHART, "-n", namespace, "-f", "-", stdin=as_input(values))
    (found,) = (each for each in yaml.safe_load_all(text) if each["kind"] == kind)
    return found


def group(namespace="broken", **values):
    (found,) = rendered("PrometheusRule", namespace, prometheusRule={"enabled": True} | values)["spec"][
        "groups"
    ]
    return found


def set_up(broken, healthy, standby):
    units = [unit(WEB, "failed", "."), unit("Kustomization/bank/db", "blocked", "."), unit(".")]
    units.append(
        replace(unit("Kustomization/bank/api", "synced", "."), health=Health.UNHEALTHY, pinned_to="abc")
    )
    spoke = SpokeResult(name="eu", sync="default", is_connected=False)
    broken.record(units=[unit(".")], objects=[changed("a")], stages={"render": 1})
    broken.record(units=units, errors=[Problem(code="rejected", message="no")], other_clusters=[spoke])
    broken.metrics.fetched(ok=False)
    broken.metrics.image_errors.set(1)
    healthy.record(units=[unit("."), unit(WEB, "paused", "."), unit("Application/a/b", "out-of-sync", ".")])
    healthy.metrics.fetched(ok=True)
    standby.status.role = "standby"


@pytest.fixture(scope="module")
def prometheus(programs, tmp_path_factory):
    """Gives the data of a route of its API, once each agent has been scraped twice."""
    folder, address = tmp_path_factory.mktemp("prometheus"), "{}:{}".format(*free_address())

    def ask(route, **query):
        with urlopen(f"http://{address}/api/v1/{route}?{urlencode(query)}", timeout=60) as answer:
            return json.load(answer)["data"]

    def has_scraped():
        with suppress(OSError):
            return len(ask("query", query="count_over_time(keyhaul_leader[1m]) > 2")["result"]) == len(
                SCRAPED
            )

    with ExitStack() as stack:
        patches = stack.enter_context(pytest.MonkeyPatch.context())
        patches.setattr("keyhaul.agent.metrics.calls_made", lambda: {("kms", "ok"): 1})
        agents = {name: stack.enter_context(served()) for name in SCRAPED}
        set_up(**agents)
        targets = [
            {"targets": [agent.addresses["metrics"]], "labels": {"namespace": name, "pod": f"{name}-0"}}
            for name, agent in agents.items()
        ]
        groups = [group(name) | {"name": name} for name in (*SCRAPED, "gone")]
        (folder / "rules.yaml").write_text(json.dumps({"groups": groups}))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "keyhaul", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        stack.enter_context(serving(["prometheus", f"--web.listen-address={address}"], folder / "log"))
        eventually(has_scraped)
        yield ask


def test_each_failure_raises_its_alert_for_its_own_sync_alone(prometheus):
    def alerts():
        found = defaultdict(dict)
        for each in prometheus("alerts")["alerts"]:
            found[each["labels"]["sync"]][each["labels"]["alertname"]] = each
        return found

    wanted = {
        "broken/default": {each["alert"] for each in group()["rules"]} - {"KeyhaulNoLeader"},
        "standby/default": {"KeyhaulNoLeader"},
        "gone/default": {"KeyhaulNoLeader"},
    }
    eventually(lambda: {sync: set(names) for sync, names in alerts().items()} == wanted)
    found = alerts()["broken/default"]
    assert found["KeyhaulUnitFailed"]["annotations"]["summary"] == f"{WEB} has failed"
    assert found["KeyhaulUnitFailed"]["labels"]["unit_namespace"] == "shop"
    assert found["KeyhaulUnitStalled"]["labels"]["unit_namespace"] == "bank"
    assert found["KeyhaulClusterUnreachable"]["labels"]["cluster"] == "eu"
    # With either, a handover would start the alert's clock again.
    assert not any({"pod", "instance"} & each["labels"].keys() for each in found.values())


def test_the_values_choose_the_alerts_and_their_labels(programs):
    rules = group(without=["KeyhaulFetchFailing"], alertLabels={"team": "a: b"}, **{"for": "2m"})["rules"]
    found = {each["alert"]: each for each in rules}
    assert (len(found), "KeyhaulFetchFailing" in found, found["KeyhaulUnitFailed"]["for"]) == (8, False, "2m")
    assert found["KeyhaulNoLeader"]["labels"] == {
        "severity": "critical",
        "sync": "broken/default",
        "team": "a: b",
    }


def test_each_panel_of_the_dashboard_finds_series(prometheus):
    holder = rendered("ConfigMap", grafanaDashboard={"enabled": True})
    assert holder["metadata"]["labels"]["grafana_dashboard"] == "1"
    variables = {"job": "keyhaul", "namespace": "broken", "__rate_interval": "1m"}
    for panel in json.loads(holder["data"]["keyhaul.json"])["panels"]:
        query = re.sub(r"\$(\w+)", lambda found: variables[found[1]], panel["targets"][0]["expr"])
        is_offered = sys.platform == "linux" or "process_" not in query
        assert bool(prometheus("query", query=query)["result"]) == is_offered, panel["title"]
