"""`render`, `check`, `diff` and `sync`, as a program calls them."""

import asyncio
import importlib
import json
import logging
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from click.testing import CliRunner

import keyhaul
from keyhaul.api.caller import Caller
from keyhaul.api.request import Request
from keyhaul.build.parallel import in_parallel
from keyhaul.cli.rendering import take_request
from keyhaul.cli.root import root
from keyhaul.engine.generated.credentials import is_hash_of
from keyhaul.health.lua import run_script
from keyhaul.model import HealthScript
from keyhaul.programs import process
from tests.support.cluster import Cluster, eventually
from tests.support.helm import NO_WAIT, release
from tests.support.manifests import config_map, secret, workload

SECRET = "hunter-two"


@pytest.fixture
def tree(repo, age_key):
    sealed = age_key.encrypt(secret("db", password=SECRET), "db.yaml", "--encrypted-regex", "^stringData$")
    return repo.write({"db.yaml": sealed, "web.yaml": config_map("web", colour="blue")})


def printed(*arguments):
    return json.loads(CliRunner().invoke(root, [*map(str, arguments), "-o", "json"]).stdout)


def as_json(result):
    return json.loads(msgspec.json.encode(result))


def place(cluster):
    return {"kubeconfig": cluster.kubeconfig, "name": cluster.name, "namespace": cluster.name}


@pytest.mark.parametrize("name", ["render", "check", "diff", "sync"])
def test_the_command_has_the_same_function_and_defaults(name):
    module, function = importlib.import_module(f"keyhaul.cli.{name}"), getattr(keyhaul, name)
    assert getattr(module, f"{name}_source") is function
    parsed = getattr(module, name).make_context(name, []).params
    function = function.__wrapped__
    for keyword in function.__kwdefaults__.keys() & parsed.keys():
        assert (function.__kwdefaults__[keyword] or None) == (parsed[keyword] or None), keyword
    assert take_request({"verbose": False} | parsed).settings == Request().settings


def test_results_are_what_the_commands_print(tree, age_key, capfd):
    base = tree.commit()
    tree.write({"web.yaml": config_map("web", colour="red"), "clear.yaml": secret("clear", password=SECRET)})
    rendering = keyhaul.render(tree.path, keys=age_key.file)
    verdict = keyhaul.check(tree.path, no_keys=True)
    difference = keyhaul.diff(tree.path, base=base, keys=age_key.file)
    assert capfd.readouterr() == ("", "")
    assert (rendering.ok, verdict.ok, difference.ok) == (True, False, True)
    assert rendering.objects == printed("render", tree.path, "--keys", age_key.file)["items"]
    assert as_json(verdict) == printed("check", tree.path, "--no-keys")
    assert as_json(difference) == printed("diff", tree.path, "--base", base, "--keys", age_key.file)
    assert keyhaul.check(tree.path, ignore={each.code for each in verdict.findings}).ok
    revealed = keyhaul.render(tree.path, keys=age_key.file, show_secrets=True)
    assert [each["stringData"] for each in revealed.objects[:2]] == [{"password": SECRET}] * 2
    assert SECRET not in repr([rendering, verdict, difference, revealed, revealed.objects])


def test_paths_refs_and_variables_are_honoured(repo):
    first = repo.write({"app/a.yaml": config_map("a", v="${V}"), "b.yaml": config_map("b")}).commit()
    repo.write({"app/a.yaml": config_map("later")}).commit()
    rendering = keyhaul.render(repo.path, ref=first, paths="app", variables={"V": "given"})
    assert [each["data"] for each in rendering.objects] == [{"v": "given"}]


def test_failures_are_results_or_typed_errors(tree, age_key, tmp_path, monkeypatch):
    monkeypatch.setenv("KEYHAUL_KEYS", str(age_key.file))  # it is the command line's
    rendering = keyhaul.render(tree.path)
    assert (rendering.ok, [each.code for each in rendering.errors]) == (False, ["no-key"])
    with pytest.raises(keyhaul.InputError, match="no unit is for the cluster") as caught:
        keyhaul.render(tree.path, keys=age_key.file, cluster="elsewhere")
    assert caught.value.details == ("in-cluster",)
    with pytest.raises(keyhaul.KeyhaulError, match="no such folder"):
        keyhaul.check(tmp_path / "absent")
    for function in (keyhaul.diff, keyhaul.sync):
        result = function(tree.path, kubeconfig=tmp_path / "absent")
        assert (result.ok, [each.code for each in result.errors]) == (False, ["setup"])


def test_a_crash_does_not_repeat_its_message(tree, monkeypatch):
    def crash(*_, **__):
        raise ValueError(SECRET)

    monkeypatch.setattr("keyhaul.api.request.render_whole", crash)
    with pytest.raises(keyhaul.KeyhaulError, match="unexpected ValueError") as caught:
        keyhaul.render(tree.path)
    assert (caught.value.code, caught.value.__context__) == ("bug", None)
    assert SECRET not in repr(vars(caught.value))


@pytest.mark.parametrize(
    ("name", "keywords", "kind"),
    [
        ("sync", {"prune": "false"}, TypeError),
        ("sync", {"name": "Not/A/Name"}, ValueError),
        ("sync", {"timeout": -1}, ValueError),
        ("sync", {"source": ""}, ValueError),
        ("diff", {"no_keys": True, "keys": "key"}, ValueError),
        ("check", {"ignore": "no-such-code"}, ValueError),
        ("render", {"variables": {"A": 1}}, TypeError),
        ("render", {"variables": {"A-B": "1"}}, ValueError),
        ("render", {"cluster": "a", "all_clusters": True}, ValueError),
    ],
)
def test_wrong_arguments_are_refused(name, keywords, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind):
        getattr(keyhaul, name)(**keywords)


def test_no_helper_process_and_no_password_outlasts_a_call(repo):
    repo.write({"main.jsonnet": "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'a'}}"})
    others = set(process._running)
    is_hash_of("", SECRET)
    assert run_script(HealthScript("A", "return {status='Healthy'}"), {}).status == "Healthy"
    assert len(keyhaul.render(repo.path).objects) == 1
    assert set(process._running) <= others
    assert is_hash_of.cache_info().currsize == 0


def test_an_interrupted_call_ends_its_own_programs_and_no_others():
    started = threading.Event()

    def build(is_first):
        if is_first:
            started.wait()
            raise KeyboardInterrupt
        with process.lasting(["sleep", "3600"]) as own:
            started.set()
            own.wait()

    with process.lasting(["cat"]) as other:
        with pytest.raises(KeyboardInterrupt):
            Caller().call(lambda: in_parallel(build, [True, False]))
        other.stdin.write(b"alive\n")
        other.stdin.flush()
        assert other.stdout.readline() == b"alive\n"


def test_a_release_is_installed(charted, cluster):
    report = keyhaul.sync(charted.write({"app.yaml": release(install=NO_WAIT)}).path, **place(cluster))
    assert (report.ok, report.errors) == (True, [])
    assert "sh.helm.release.v1.app.v1" in cluster.names("secrets")


def test_syncs_in_a_loop_and_in_threads_leave_the_process_as_it_was(tree, age_key, cluster, capfd):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
        return dict(os.environ), handlers, list(logging.root.handlers), asyncio.get_running_loop()

    def deploy(target):
        difference = keyhaul.diff(tree.path, keys=age_key.file, **place(target))
        report = keyhaul.sync(tree.path, keys=age_key.file, **place(target))
        assert SECRET not in repr([difference, report])
        return [each.action for result in (difference, report) for each in result.objects]

    async def in_a_loop():
        before = state()
        assert deploy(cluster) == ["created"] * 4
        assert state() == before

    asyncio.run(in_a_loop())
    others = [Cluster(cluster.box) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(deploy, others)) == [["created"] * 4] * 2
    assert [each.secret("db") for each in (cluster, *others)] == [{"password": SECRET}] * 3
    tree.remove("web.yaml")
    for dry_run, left in ((True, ["web"]), (False, [])):
        assert keyhaul.sync(tree.path, keys=age_key.file, prune=True, dry_run=dry_run, **place(cluster)).ok
        assert cluster.names() == left
    assert capfd.readouterr() == ("", "")


def test_an_interrupted_sync_gives_up_its_lease(repo, cluster):
    def interrupt():
        eventually(lambda: cluster.get("deployments", "web"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    repo.write({"web.yaml": workload("web")})
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as pool:
            pool.submit(interrupt)
            with pytest.raises(KeyboardInterrupt):
                keyhaul.sync(repo.path, wait=True, **place(cluster))
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert not cluster.lease_holder()
