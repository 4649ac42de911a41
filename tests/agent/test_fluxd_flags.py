import os
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from keyhaul.agent.settings import ListenAddress, MarkerSettings
from keyhaul.apply.fluxd_marks import safe_url, sync_set
from keyhaul.cli.fluxd import IGNORED
from keyhaul.cli.run import run
from keyhaul.durations import parse_go_duration
from keyhaul.images.fluxd_settings import FluxdImages
from tests.support.cluster import write_kubeconfig
from tests.support.command import keyhaul

URL = "--git-url=git@example.test:org/repo"


@pytest.fixture
def parse(monkeypatch, tmp_path):
    """The settings that the agent would start with."""
    started = []
    monkeypatch.setattr("keyhaul.agent.lifecycle.run_agent", started.append)
    config = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:1"}, {}, namespace="flux")
    monkeypatch.setenv("KUBECONFIG", str(config))

    def parse(*words):
        run.main(list(words), standalone_mode=False)
        return started.pop()

    return parse


def test_a_source_has_keyhauls_defaults(parse):
    settings = parse("https://example.test/repo", "--prune", "--key-timeout=3s")
    assert (settings.ref, settings.poll_seconds, settings.interval_seconds) == (None, 60, 300)
    assert (settings.marker, settings.follows, settings.key_seconds, settings.sync.prune) == (
        None,
        True,
        3,
        True,
    )
    assert settings.identity.secret_name == "keyhaul-default.identity"
    assert settings.identity.secret_namespace == "keyhaul"
    assert settings.images.fluxd is None


def test_git_url_has_fluxds_defaults(parse):
    settings = parse(URL)
    assert (settings.ref, settings.poll_seconds, settings.interval_seconds) == ("master", 300, 300)
    assert (settings.render.fetch_seconds, settings.sync.timeout, settings.sync.prune) == (20, 60, False)
    assert settings.marker == MarkerSettings("git", "flux-sync", "Weave Flux", "support@weave.works")
    assert (settings.identity.secret_name, settings.identity.secret_namespace) == ("flux-git-deploy", "flux")
    assert settings.identity.mount == Path("/etc/fluxd/ssh")
    assert settings.sync.name.state_namespace == "flux"
    assert settings.web.listen == ListenAddress("127.0.0.1", 3030)


@pytest.mark.parametrize(
    ("words", "field", "expected"),
    [
        ("--git-path=a,b --git-path c", "paths", ("a", "b", "c")),
        ("--git-path=", "paths", ()),
        ("--git-readonly", "marker.state", "secret"),
        ("--git-readonly=false", "marker.state", "git"),
        ("--git-readonly=T --git-readonly=0", "marker.state", "git"),
        ("--git-label=a --git-sync-tag=b", "marker.tag", "a"),
        ("--git-user --sops=false", "marker.user", "--sops=false"),
        ("--sync-garbage-collection=true", "sync.prune", True),
        ("--sync-garbage-collection --sync-garbage-collection-dry", "sync.prune", False),
        ("--prune --sync-garbage-collection-dry", "sync.prune", False),
        ("--manifest-generation=True", "render.manifest_generation", True),
        ("--manifest-generation=false", "render.manifest_generation", False),
        ("--git-verify-signatures=true", "signatures.mode", "all"),
        (
            "--git-verify-signatures --git-verify-signatures-mode=first-parent",
            "signatures.mode",
            "first-parent",
        ),
        ("--git-verify-signatures-mode=", "signatures.mode", "none"),
        ("--git-poll-interval=1.5h", "poll_seconds", 5400),
        ("--sync-interval 0", "interval_seconds", 1),
        ("--k8s-allow-namespace=a,b --k8s-namespace-whitelist=c", "sync.allowed_namespaces", set("abc")),
        ("--k8s-default-namespace=shop", "sync.namespace", "shop"),
        ("-l :3030", "web.listen", ListenAddress("", 3030)),
        ("--listen-metrics=[::1]:9", "web.metrics", ListenAddress("::1", 9)),
        ("--listen-metrics=", "web.metrics", None),
        ("--sops", "sync.delegate_releases", True),
        ("--helm-releases=native", "sync.delegate_releases", False),
        ("--no-follow=false", "follows", True),
        ("--sops", "images.fluxd", FluxdImages()),
        ("--registry-disable-scanning", "images.is_enabled", False),
        ("--registry-disable-scanning=false", "images.is_enabled", True),
        ("--registry-poll-interval=2m", "images.fluxd.seconds", 120),
        ("--registry-poll-interval=2m --automation-interval=30s", "images.fluxd.seconds", 30),
        ("--automation-interval=0", "images.fluxd.seconds", 60),
        ("--git-ci-skip", "images.fluxd.message_suffix", "\n\n[ci skip]"),
        ("--git-ci-skip --git-ci-skip-message=[x]", "images.fluxd.message_suffix", "[x]"),
        ("--registry-exclude-image=a/*,b/*", "images.fluxd.excluded", ("a/*", "b/*")),
        ("--registry-exclude-image=", "images.fluxd.excluded", ()),
        ("--k8s-allow-namespace=a", "images.fluxd.namespaces", {"a"}),
    ],
)
def test_spellings(parse, words, field, expected):
    found = parse(URL, *words.split())
    for step in field.split("."):
        found = getattr(found, step)
    assert found == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{URL} .", "SOURCE does not go with --git-url"),
        (f"{URL} --ref=main", "use --git-branch"),
        (f"{URL} --git-path=/apps", "cannot start with /"),
        (f"{URL} --git-readonly=yes", "true or false"),
        (f"{URL} --sync-state=etcd", "etcd"),
        (f"{URL} --sync-interval=-1m", "not a duration"),
        (f"{URL} --k8s-allow-namespace=a,", "lower-case"),
        ("--git-url=", "empty"),
        (". --git-branch=main", "needs --git-url"),
        (". --sync-interval=0", "not a duration"),
        (". --listen=3030", "HOST:PORT"),
    ],
)
def test_wrong_calls(parse, words, cause):
    with pytest.raises(click.UsageError) as raised:
        parse(*words.split())
    assert cause in raised.value.format_message()


def test_idle_flags_are_listed_without_their_values(parse):
    settings = parse(URL, "--sops", "--git-secret", *(f"--{name}=true" for name in IGNORED))
    assert settings.ignored_flags == tuple(f"--{name}" for name in IGNORED)


@pytest.mark.parametrize("option", ["--allowed-signers", "--revoked-keys", "--git-gpg-key-import"])
def test_signing_keys_that_would_check_nothing_are_refused(option):
    assert "no commit would be checked" in keyhaul("run", option, "keys", status=1).err


def test_help_leaves_out_fluxds_flags():
    text = CliRunner().invoke(run, ["--help"]).output
    assert "--git-url" in text
    assert "memcached" not in text


def test_only_private_imported_keys_decrypt(parse, tmp_path):
    for kind in ("PUBLIC", "PRIVATE"):
        (tmp_path / kind).write_text(f"-----BEGIN PGP {kind} KEY BLOCK-----\n")
    imported = f"--git-gpg-key-import={tmp_path}/PUBLIC,{tmp_path}/PRIVATE"
    for verifying, signers in (("true", 2), ("false", 0)):
        settings = parse(URL, imported, f"--git-verify-signatures={verifying}")
        assert (settings.keys, len(settings.signatures.pgp_keys)) == ((tmp_path / "PRIVATE",), signers)


def test_the_name_follows_the_installation_and_not_the_source(parse):
    name = parse(URL).sync.name
    assert parse("--git-url=https://example.test/other", "--git-path=a").sync.name == name
    assert parse(URL, "--git-label=second").sync.name != name
    assert parse(URL, "--k8s-secret-name=second").sync.name != name


@pytest.mark.parametrize("stub_namespace", [None, "shop"])
def test_in_a_pod(parse, monkeypatch, tmp_path, stub_namespace):
    (tmp_path / "namespace").write_text("ops\n")
    monkeypatch.setattr("keyhaul.kube.config.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HOSTNAME", "team-flux-7d9c5b6f48-x2k9p")
    stub = Path(os.environ["KUBECONFIG"])
    stub.unlink()
    if stub_namespace:
        stub.write_text(
            "clusters: []\ncurrent-context: default\n"
            f"contexts: [{{name: default, context: {{cluster: '', namespace: {stub_namespace}}}}}]\n"
        )
    settings = parse(URL)
    assert (str(settings.sync.name), settings.identity.secret_namespace) == ("ops/team-flux", "ops")
    assert settings.sync.namespace == (stub_namespace or "default")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("0", 0), ("-0s", 0), ("+1m30s", 90), (".5h", 1800), ("1.s", 1), ("250us", 25e-5), ("1ms", 1e-3)],
        *[(text, None) for text in ("", "5", "1d", ".s", "-", "1 s", "9999999h")],
    ],
)
def test_go_durations(text, seconds):
    assert parse_go_duration(text) == (seconds and pytest.approx(seconds))


@pytest.mark.parametrize(
    ("url", "printed"),
    [
        ("git@github.com:org/my-repo.git", "ssh://git@github.com/org/my-repo.git"),
        ("host:/srv/repo", "ssh://host/srv/repo"),
        ("ssh://git@Host:22/org/repo", "ssh://git@Host:22/org/repo"),
        ("https://me%40corp:pass@host/My%20Project/_git/x", "https://me%40corp@host/My%20Project/_git/x"),
        ("HTTPS://host/a b", "https://host/a%20b"),
        ("/srv/repo", "file:///srv/repo"),
    ],
)
def test_urls_are_spelled_as_fluxd_did(url, printed):
    assert safe_url(url) == printed


def test_a_new_password_keeps_the_marks():
    assert sync_set("https://u:a@h/r", "master", []) == sync_set("https://u:b@h/r", "master", [])
