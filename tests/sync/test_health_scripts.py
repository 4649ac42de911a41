"""Health checks in Lua: how argocd-cm is read, what a script can do, and which of its words are shown."""

import os
import signal

import pytest

from keyhaul.dialects.argo.health_scripts import health_scripts, script_for
from keyhaul.errors import InputError
from keyhaul.health import lua
from keyhaul.health.scripts import ScriptJudge
from keyhaul.model import HealthScript, Manifest, Mask
from keyhaul.redact import Redactor

HEALTH, LIBRARIES = "resource.customizations.health.", "resource.customizations.useOpenLibs."
WIDGET = {"apiVersion": "shop.test/v1", "kind": "Widget", "metadata": {"name": "a"}}
PASSWORD = "tangerine-42-Wolf"


def judged(text, live=None, *, libraries=False, purpose="wave", body=WIDGET, mask=None, runaways=None):
    redactor, manifest = Redactor(), Manifest(body, "a.yaml", 1, mask or Mask())
    redactor.learn(lambda: [PASSWORD])
    script = HealthScript("*", text, libraries)
    judge = ScriptJudge(script, manifest, purpose, redactor.scrub, {} if runaways is None else runaways)
    return judge(manifest.id, {**body, **(live or {})})


def holds(expression, live=None, **how):
    return judged(f"assert({expression}); return {{status = 'Healthy'}}", live, **how)


def test_both_forms_are_read_and_the_nearest_name_wins():
    older = """
        "*.shop.test/*": {health.lua: family, health.lua.useOpenLibs: true}
        "{a,b}.shop.test/Gad*": {health.lua: gadgets}
        a.shop.test/Widget: {health.lua: replaced, health.lua.useOpenLibs: true}
        a.shop.test/Other: {ignoreDifferences: "jsonPointers: [/spec]"}
        a.shop.test/Empty:
    """
    scripts = health_scripts(
        {
            "resource.customizations": older,
            f"{HEALTH}a.shop.test_Widget": "widget",
            f"{HEALTH}Service": "service",
            f"{LIBRARIES}Service": "True",
            f"{HEALTH}all": "any",
            f"{LIBRARIES}Pod": "true",
        }
    )

    def found(*kind):
        return (script := script_for(scripts, kind)) and script[1:]

    assert found("a.shop.test", "Widget") == ("widget", True)
    assert found("b.shop.test", "Gadget") == ("gadgets", False)
    assert found("a.shop.test", "Other") == ("family", True)
    assert found("", "Service") == ("service", True)
    assert found("apps", "Deployment") == ("any", False)
    assert found("", "Pod") is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"resource.customizations": "a: ["}, "not a map in YAML"),
        ({"resource.customizations": "a/B: text"}, "is not a map"),
        ({"resource.customizations": "a/B: {health.lua: [1]}"}, "must be text"),
        ({"resource.customizations": "'a/{B': {health.lua: x}"}, "not a valid glob"),
        ({f"{HEALTH}a_b_C": "x"}, "GROUP_KIND"),
        ({f"{LIBRARIES}a_B": "yes"}, "neither true nor false"),
    ],
)
def test_checks_that_cannot_be_read_are_an_error(settings, words):
    with pytest.raises(InputError, match=f"health checks of argocd-cm cannot be read.*{words}"):
        health_scripts(settings)


@pytest.mark.parametrize(
    ("result", "wave", "hook", "application"),
    [
        ("{status = 'Healthy'}", "passes", "passes", "passes"),
        ("1, {Status = 'Healthy', extra = 1}", "passes", "passes", "passes"),
        ("{status = 'Progressing'}", "waits", "waits", "waits"),
        ("{status = 'Suspended'}", "waits", "waits", "waits"),
        ("{status = 'Missing'}", "waits", "waits", "waits"),
        ("{status = 'Unknown'}", "waits", "fails", "waits"),
        ("{status = 'Degraded'}", "fails", "fails", "fails"),
        ("nil", "waits", "waits", "passes"),
        ("{status = 'healthy'}", "waits", "waits", "waits"),
        ("{status = 'Healthy', message = {}}", "waits", "waits", "waits"),
        ("true", "waits", "waits", "waits"),
        ("obj.status.health", "waits", "waits", "waits"),
    ],
)
def test_what_a_result_means(result, wave, hook, application):
    states = [judged(f"return {result}", purpose=each) for each in ("wave", "hook", "application")]
    verdicts = ["passes" if each is None else "fails" if each.final else "waits" for each in states]
    assert verdicts == [wave, hook, application]


def test_a_script_sees_the_object_and_the_lua_of_argo_cd():
    live = {"status": {"list": ["a", None, "é"], "none": None, "count": 3, "on": False, "huge": 2**70}}
    for expression in (
        "#obj.status.list == 2 and obj.status.list[2] == 'é' and table.getn(obj.status.list) == 2",
        "obj.status.none == nil and obj.status.on == false and obj.status.huge > 1e21",
        "'n=' .. obj.status.count / 1 == 'n=3' and unpack({7}) == 7",
        "require('os').time() > 0 and os.date('!%Y', 0) == '1970'",
    ):
        assert holds(expression, live) is None
    assert holds("string.format('%s %v %d%%', nil, true, 5) == 'nil true 5%'", libraries=True) is None
    assert holds(r"('a/b'):match('\/(.)') == 'b' and math.max(1, 2) == 2", libraries=True) is None
    skips = "for _, n in ipairs({1, 2}) do if n == 1 then goto continue end; last = n ::continue:: end"
    assert judged(f"{skips}; return {{status = last == 2 and 'Healthy'}}") is None


@pytest.mark.parametrize("call", ["string.len('a')", "('a'):len()", "math.abs(1)"])
def test_the_libraries_need_use_open_libs(call):
    assert "need useOpenLibs" in holds(call).reason
    assert holds(call, libraries=True) is None


@pytest.mark.parametrize("prefix", ["", "goto on ::on:: "])
def test_a_script_has_no_way_out_and_leaves_nothing_to_the_next(prefix):
    names = "io python debug package load loadstring loadfile dofile getfenv module newproxy collectgarbage"
    names += " os.execute os.getenv os.remove os.exit string.dump ('').dump left"
    absent = " and ".join(f"{name} == nil" for name in names.split())
    text = f"{prefix}assert({absent} and not pcall(require, 'io')); left = 1; print('x')"
    for _ in range(2):
        assert judged(f"{text}; return {{status = 'Healthy'}}", libraries=True) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hs = {}\nif then", "is not valid Lua at line 2: unexpected symbol near 'then'"),
        ("\x1bLuaQ", "is not valid Lua"),
        ("while true do pcall(function() while true do end end) end", "needs more than 1 s"),
        ("('a'):rep(40):find(('a*'):rep(40) .. 'b')", "needs more than 1 s"),
        ("local s = 'x' while true do s = s .. s end", "needs more than 64 MiB"),
    ],
)
def test_a_broken_script_fails_at_once_and_harms_no_other(text, words):
    state = judged(text, libraries=True)
    assert (state.final, words in state.reason) == (True, True)
    assert holds("true") is None


def test_a_script_that_has_run_away_is_not_run_again_in_the_same_wait():
    text, runaways = "s = 'x' while obj.greedy do s = s .. s end return {status = 'Healthy'}", {}
    assert judged(text, {"greedy": True}, runaways=runaways).final
    assert judged(text, runaways=runaways).final
    assert judged(text) is None


def test_one_process_serves_all_checks_and_is_replaced_if_it_dies():
    def process():
        assert holds("true") is None
        return lua._child._process.pid

    first = process()
    assert process() == first
    os.kill(first, signal.SIGKILL)
    assert process() != first


def test_a_message_is_shown_as_far_as_it_is_public():
    live = {"status": {"note": f"login with {PASSWORD} refused", "count": 12}}
    text = "return {status = 'Degraded', message = 'Down (' .. obj.status.count .. '): ' .. obj.status.note}"
    assert judged(text, live).reason.endswith("says Degraded: Down (12): login with <masked> refused")


@pytest.mark.parametrize(
    "ending", ["return {status = 'Degraded', message = 'got ' .. s}", "error('got ' .. s)"]
)
@pytest.mark.parametrize("made", ["s:reverse()", "s:upper()", "s:sub(2, 8)", "s:gsub('-', ' ')"])
def test_what_a_script_makes_of_a_secret_is_not_shown(made, ending):
    text = f"s = obj.status.note; s = {made}; {ending}"
    reason = judged(text, {"status": {"note": PASSWORD}}, libraries=True).reason
    assert reason.endswith(": got <masked>")


def test_nothing_is_quoted_from_an_object_that_holds_a_secret():
    text = "return {status = 'Degraded', message = 'got ' .. obj.status.derived}"
    live, mask = {"status": {"derived": "unknown to keyhaul"}}, Mask(frozenset({("spec", "key")}))
    assert judged(text, live, mask=mask).reason.endswith(": got <masked>")
    assert judged(text, live, body=WIDGET | {"apiVersion": "v1", "kind": "Secret"}).reason.endswith(
        "<masked>"
    )
