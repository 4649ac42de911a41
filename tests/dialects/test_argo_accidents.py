"""A generator, template or plugin that goes wrong fails or holds, and takes no more than its share."""

import json

import pytest

from keyhaul.dialects.argo.notifications.templates import fill
from keyhaul.errors import LimitError
from tests.dialects.test_argo_generators import PULLS, names, the_set
from tests.dialects.test_argo_plugins import PLAIN, complaint, defined, generated, shell
from tests.support.application_sets import git_host
from tests.support.argo import URL, application, application_set, argo_settings

GREEDY = '{{ repeat 540000000 "xxxxxxxx" | len }}'
ONE = {"list": {"elements": [{"a": "b"}]}}
NONE = {"git": {"repoURL": URL, "directories": [{"path": "moved/*"}]}}


def test_a_template_of_a_set_gets_bounded_memory(repo, either_helm):
    unit = the_set(repo, application_set([ONE], f"a{GREEDY}", goTemplate=True))
    assert ["needs more memory" in str(each) for each in unit.errors] == [True]


def test_a_template_of_a_notification_gets_bounded_memory():
    with pytest.raises(LimitError, match="needs more memory"):
        fill([GREEDY], {}, {})


@pytest.mark.parametrize(("name", "is_go"), [("shop-{{lost}}", False), ("shop-{{.lost}}", True)])
def test_a_lost_parameter_renames_no_application(repo, name, is_go):
    unit = the_set(repo, application_set([ONE], name, goTemplate=is_go))
    assert ["does not allow: shop-" in str(each) for each in unit.errors] == [True]


@pytest.mark.parametrize(
    ("shape", "are_open", "may_be_empty"),
    [
        (lambda pulls: [pulls], False, True),
        (lambda pulls: [{"matrix": {"generators": [ONE, pulls]}}], False, True),
        (lambda pulls: [{"matrix": {"generators": [pulls, NONE]}}], False, True),
        (lambda pulls: [{"merge": {"generators": [pulls, NONE], "mergeKeys": ["number"]}}], False, True),
        (lambda pulls: [{"matrix": {"generators": [pulls, NONE]}}], True, False),
        (lambda pulls: [NONE, pulls], False, False),
    ],
)
def test_only_closed_pull_requests_may_empty_a_set(repo, shape, are_open, may_be_empty):
    with git_host() as host:
        host.answers = {PULLS: host.answers[PULLS][:are_open]}
        pulls = {"pullRequest": {"github": {"api": host.url, "owner": "o", "repo": "r"}}}
        unit = the_set(repo, application_set(shape(pulls), "pr-{{number}}"))
    assert (names(unit), unit.policy.allows_empty) == ([], may_be_empty)


@pytest.mark.parametrize("generate", ["{command: [cat, a.yaml", "{command: cat}", "{}"])
def test_a_broken_plugin_does_not_leave_its_sources_to_another_tool(repo, generate):
    text = "kind: ConfigManagementPlugin\r\nmetadata: {name: mine}\r\nspec:\r\n"
    text += f"  discover: {{fileName: a.yaml}}\r\n  generate: {generate}\r\n"
    root = argo_settings({"plugin.yaml": text}, "cmp", "argocd") + application()
    assert "plugin that is not valid" in complaint(generated(repo.write(PLAIN), root))


def test_nor_does_one_in_json_as_a_charts_values_make_it(repo):
    plugin = {"kind": "ConfigManagementPlugin", "metadata": {"name": "mine"}}
    text = json.dumps(plugin | {"spec": {"discover": {"fileName": "a.yaml"}}})
    root = argo_settings({"plugin.yaml": text}, "cmp", "argocd") + application()
    assert "plugin that is not valid" in complaint(generated(repo.write(PLAIN), root))


def test_a_discovery_that_is_killed_is_no_answer(repo):
    root = defined(discover={"find": shell("kill -9 $$")}) + application()
    assert "was killed" in complaint(generated(repo.write(PLAIN), root))
