"""Argo CD's triggers, templates and subscriptions, as `check` reads them."""

import json

import pytest

from keyhaul.dialects.argo.notifications import expressions
from keyhaul.dialects.argo.notifications.config import Config, Subscription
from keyhaul.dialects.argo.notifications.templates import as_json, as_text, fill
from keyhaul.errors import InputError
from keyhaul.model import Mask
from keyhaul.tree.subscriptions import Subscriptions
from tests.support.argo import app_project, application, argo_settings, follow_root, warnings_of
from tests.support.manifests import config_map, manifest
from tests.support.rendering import bodies

ON = "notifications.argoproj.io/subscribe."
APP = {
    "metadata": {"name": "web", "annotations": {"a.b/c": "true", "note": 'say "hi"\\n\n'}},
    "spec": {"source": {"repoURL": "git@git.invalid:team/shop.git"}},
    "status": {
        "health": {"status": "Healthy", "lastTransitionTime": "2020-01-02T03:04:05Z"},
        "conditions": [{"type": "A", "n": 1}, {"type": "B", "n": 2}],
    },
}
SINCE = "time.Parse(app.status.health.lastTransitionTime)"
TRIGGERS = {
    "app.status.health.status in ['Degraded', \"Healthy\"] and app.status.operationState == nil": True,
    "app.status.operationState?.syncResult.revision == nil": True,
    "app.status.operationState?.phase not in ['Failed']": True,
    "(app.status.operationState?.phase ?? 'none') == 'none'": True,
    "app.metadata.annotations['a.b/c'] == 'true' && !(1 > 2) || false": True,
    "true or true and false": True,
    "app.metadata.name matches '^w.b$' and app.metadata.name not contains 'x'": True,
    "app.metadata.name startsWith 'x'": False,
    "any(app.status.conditions, {.type == 'B' && .n == 2})": True,
    "all(app.status.conditions, #.n > 1)": False,
    "(app.status.conditions | map(.type) | join(',')) == 'A,B'": True,
    "len(filter(app.status.conditions, .n < 2)) + 2 * 3 == 7 ? [1, 2][-1] == 2 : false": True,
    f"!{SINCE}.Add(1 * time.Minute).Before({SINCE})": True,
    f"time.Now().Sub({SINCE}).Minutes() >= 5": True,
    "strings.ToUpper(app.metadata.name) + '!' == upper('web!')": True,
}
TEMPLATES = {
    "{{.app.status.operationState.syncResult.revision}}": "<no value>",
    '{{if eq .app.status.operationState.phase "Failed"}}bad{{else}}good{{end}}': "good",
    "a {{- .app.metadata.name | upper -}} b {{/* it's {x} */}}": "aWEBb ",
    "{{range $c := .app.status.conditions}}{{$t := $c.type}}{{$t}}{{$.app.metadata.name}}{{end}}": "AwebBweb",
    "{{call .repo.FullNameByRepoURL .app.spec.source.repoURL}}": "team/shop",
    '{{call .repo.FullNameByRepoURL "https://git.invalid/a/b.git"}}': "a/b",
    "{{.app.spec.source.repoURL | call .repo.RepoURLToHTTPS}}": "https://git.invalid/team/shop.git",
    '{{call .strings.ReplaceAll (call .strings.ToUpper "a|b") "|" ")" | lower}}': "a)b",
    '{{(call .time.Parse .app.status.health.lastTransitionTime).UTC.Format "02/01/2006"}}': "02/01/2020",
    '{{define "x"}}<{{.}}>{{end}}{{template "x" ".a.b }}"}}': "<.a.b }}>",
}


@pytest.mark.parametrize(("text", "value"), TRIGGERS.items())
def test_a_trigger_has_the_value_that_argo_cd_gives_it(text, value):
    expressions.check(text)
    assert expressions.evaluate(text, {"app": APP}) is value


def test_a_field_of_nil_is_no_fault_of_the_trigger():
    with pytest.raises(expressions.AbsentError):
        expressions.evaluate("app.status.operationState.phase != 'Failed'", {"app": APP})


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("app.a ==", "not valid at its end"),
        ("(" * 100 + "1" + ")" * 100, "nested too deeply"),
        ("secrets.token == 'a'", "a variable other than"),
        ("repo.GetAppDetails().Type == 'Helm'", "a function that keyhaul lacks"),
        ("app.metadata.name.__class__()", "a function that keyhaul lacks"),
        ("'a' * 999999999999", "does not fit"),
        ("all([1,2,3,4,5,6,7,8,9], " * 9 + "true" + ")" * 9, "more than 100,000 steps"),
        ("'aaaaaaaaaa'" + " | replace('a', 'aaaaaaaaaa')" * 12, "too large"),
        ("string([1]" + " | map([#, #, #, #])" * 30 + ")", "too large"),
    ],
)
def test_a_trigger_is_bounded_and_sees_only_its_variables(text, why):
    with pytest.raises(InputError, match=why):
        expressions.check(text) or expressions.evaluate(text, {"app": APP})


def test_templates_give_what_argo_cd_gives():
    texts = [*TEMPLATES, '{{(call .repo.GetCommitMetadata "c0").Author}}']
    assert list(map(as_text, fill(texts, {"app": APP}, {"c0": {"Author": "Ada"}}))) == [
        *TEMPLATES.values(),
        "Ada",
    ]


def test_text_stays_inside_its_json_string_and_is_escaped_once():
    note = ".app.metadata.annotations.note"
    ways = ['"{{%s}}"', "{{toJson %s}}", '"{{toJson %s | trimAll `"`}}"', '"{{print %s}}"']
    (filled,) = fill(["[" + ", ".join(each % note for each in ways) + "]"], {"app": APP}, {})
    assert json.loads(as_json(filled)) == [APP["metadata"]["annotations"]["note"]] * 4


def test_a_template_has_no_environment():
    with pytest.raises(InputError, match="its template fails") as caught:
        fill(['{{env "HOME"}}'], {}, {})
    assert '"env" not defined' in caught.value.details[0]


def test_every_way_to_subscribe():
    listed = (
        "- {recipients: ['chat:all', hook], selector: team=a}\n- {recipients: ['chat:b'], selector: team=b}"
    )
    config = Config({"defaultTriggers": "[one]", "defaultTriggers.chat": "[two]", "subscriptions": listed})

    def of(key, value):
        return [each[:3] for each in config.subscriptions_in(key, value, is_secret=False)]

    assert of(ON + "three.chat", "a; b;") == [("three", "chat", "a"), ("three", "chat", "b")]
    assert of(ON + "chat", "a") == [("two", "chat", "a")]
    assert of(ON + "hook", "") == [("one", "hook", "")]
    several = "- {trigger: [x, y], destinations: [{service: chat, recipients: [a]}]}"
    assert of("notifications.argoproj.io/subscriptions", several) == [("x", "chat", "a"), ("y", "chat", "a")]
    by_labels = [each[:3] for each in config.subscriptions_by_labels({"team": "a"})]
    assert by_labels == [("one", "chat", "all"), ("one", "hook", "")]


def test_no_secret_entry_feeds_a_message():
    data = {
        "context": "url: canary",
        "service.slack": "token: a",
        "trigger.t": "- send: [m]",
        "template.m": "message: a",
    }
    config = Config(data, Mask(frozenset([("data", "context"), ("data", "template.m")])))
    assert "canary" not in str(config.context)
    with pytest.raises(InputError, match="the template m is encrypted"):
        config.route(Subscription("t", "slack", "a"))


def test_each_subscription_that_cannot_work_is_named_and_fails_no_unit(repo):
    data = {
        "service.slack": "token: $token",
        "service.nats": "url: nats://queue.invalid",
        "service.teams": "recipientUrls: {a: $url}",
        "trigger.garbled": "- {when: 'app. ==', send: [good]}",
        "trigger.empty": "- {when: 'true', send: [gone]}",
    }
    for name, text in {
        "good": "{{.app.metadata.name}}",
        "leaky": "{{.secrets.token}}",
        "open": "{{if 1}}",
    }.items():
        data |= {
            f"trigger.{name}": f"- {{when: 'true', send: [{name}]}}",
            f"template.{name}": f"message: '{text}'",
        }
    expected = {
        "good.nats": "keyhaul has no sender for nats",
        "good.teams": "the service's recipientUrls lack its recipient",
        "good.gone": "argocd-notifications-cm has no such service",
        "gone.slack": "argocd-notifications-cm has no such trigger",
        "garbled.slack": "its trigger's when cannot be used: it is not valid at character 6",
        "empty.slack": "argocd-notifications-cm lacks the template gone",
        "leaky.slack": "the template leaky cannot be used: it reads .secrets",
        "open.slack": "its template fails",
    }
    marks = {"annotations": {ON + each: "canary" for each in (*expected, "good.slack")}}
    root = argo_settings(data, "argocd-notifications-cm") + application(metadata=marks, project="team")
    root += app_project(metadata={"annotations": {ON + "slack": "a"}})
    result = follow_root(repo.write({"app/a.yaml": config_map("a")}), root)
    assert bodies(result)
    said = warnings_of(result)
    for key, why in expected.items():
        trigger, service = key.split(".")
        assert f"the subscription of {service} to {trigger} is not delivered: {why}" in said
    assert "AppProject/argocd/team" in said
    assert len(result.warnings) == len(expected) + 1
    assert "canary" not in said


def test_a_subscription_with_no_settings_or_from_another_namespace_is_not_silent(repo):
    marks = {"annotations": {ON + "good.slack": "a"}}
    repo.write({"app/a.yaml": config_map("a")})
    said = warnings_of(follow_root(repo, application(metadata=marks)))
    assert "ConfigMap/argocd/argocd-notifications-cm is not in the repository" in said
    root = argo_settings({}) + argo_settings({"service.slack": "token: a"}, "argocd-notifications-cm")
    said = warnings_of(follow_root(repo, root + application(metadata=marks | {"namespace": "team"})))
    assert "Application/team/app is outside Argo CD's namespace" in said


def test_a_release_of_argo_cds_chart_makes_both_and_its_secret_hides_no_template(repo, age_key):
    values = {
        "secret": {"name": "own", "items": {"token": "canary"}},
        "context": {"site": "prod"},
        "notifiers": {"service.slack": "token: $token"},
        "triggers": {"trigger.t": "- {when: 'true', send: [m]}"},
        "templates": {"template.m": "message: hello", "template.hidden": "message: canary"},
    }
    chart = {"spec": {"chart": "argo-cd", "sourceRef": {"kind": "HelmRepository", "name": "argo"}}}
    spec = {"chart": chart, "values": {"notifications": values}}
    release = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "argo", {"namespace": "argocd"}, spec=spec)
    encrypted = age_key.encrypt(release, "a.yaml", "--encrypted-regex", "^(items|template.hidden)$")
    repo.write({"app/a.yaml": config_map("a"), "root/argo.yaml": encrypted})
    result = follow_root(repo, application(metadata={"annotations": {ON + "t.slack": "a"}}), key=age_key)
    assert not warnings_of(result)
    found = Subscriptions(result, "default")
    assert found.config.context == {"site": "prod"}
    assert found.config.is_secret("template.hidden")
    assert (found.secret_name, found.secret_in_git.body["stringData"]) == ("own", {"token": "canary"})
