"""What the agent has decrypted lasts no longer than its keys, and stays out of what it tells."""

import asyncio
import gc
import weakref
from unittest import mock

from keyhaul.agent.renderer import Renderer
from keyhaul.secrets.keys import cache
from keyhaul.secrets.keys.keyring import CACHE_SECONDS, Keyring
from tests.support.agent import brisk_agent
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.helm import BOOTSTRAP
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret
from tests.support.sops import CANARY, Sops
from tests.support.vault import ROOT_TOKEN, vault_server

# The key cache's clock is a file, so the test says when an hour has gone by.
CLOCK = """
from pathlib import Path
from keyhaul.secrets.keys import cache
cache.monotonic = lambda: float(Path({!r}).resolve().name)
"""


def test_a_revoked_token_stops_working_within_the_hour(repo, cluster, tmp_path):
    def set_clock(minutes):
        (tmp_path / "next").symlink_to(str(minutes * 60))
        (tmp_path / "next").replace(tmp_path / "clock")

    def trigger(status):
        cluster_flags = ("--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
        return keyhaul("trigger", *cluster_flags, status=status)

    set_clock(0)
    with vault_server(tmp_path) as vault:
        key = {"hc_vault_transit_uri": f"{vault.url}/v1/team/transit/keys/sops"}
        text = secret("db", password=CANARY).encode()
        sealed = Sops(tmp_path).encrypt(text, "a.yaml", *SECRET_DATA, env={"VAULT_TOKEN": ROOT_TOKEN}, **key)
        first = repo.write({"a.yaml": sealed}).commit()
        env = {"VAULT_ADDR": vault.url, "VAULT_TOKEN": (token := vault.token("decrypt"))}
        prelude = CLOCK.format(str(tmp_path / "clock"))
        with brisk_agent(cluster, repo, "--sync-interval=1h", env=env, prelude=prelude) as agent:
            agent.synced(first)
            set_clock(61)
            trigger(0)
            vault.write("auth/token/revoke", token=token)
            # Opened anew from the cached data key, which must not give it another hour.
            set_clock(120)
            repo.git("mv", "a.yaml", "b.yaml")
            repo.commit()
            trigger(0)
            set_clock(122)
            assert "no key opens" in trigger(1).err


def test_plaintext_goes_even_if_no_pass_comes(monkeypatch):
    async def idle():
        renderer = Renderer(mock.Mock(), Keyring())
        monkeypatch.setattr(renderer, "_render", lambda *_: None)
        with mock.patch.object(asyncio.get_running_loop(), "call_later") as call_later:
            await renderer.render(mock.Mock(), "default", mock.Mock())
            memo, (delay, due) = weakref.ref(renderer._memo), call_later.call_args_list[0].args
            monkeypatch.setattr(cache, "monotonic", lambda: delay)
            due()
        gc.collect()
        assert (delay, memo()) == (CACHE_SECONDS, None)

    monkeypatch.setattr(cache, "monotonic", lambda: 0)
    asyncio.run(idle())


def test_an_encrypted_address_is_in_neither_log_nor_status_nor_page(repo, cluster, web, age_key):
    spec = {"interval": "1m", "url": f"{web.url}/{CANARY}/a.git"}
    source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "other", spec=spec)
    unit = kustomization("a", "./", namespace=None, sourceRef={"kind": "GitRepository", "name": "other"})
    repo.write(
        {"a.yaml": age_key.encrypt(source, "a.yaml", "--encrypted-regex", "^url$"), "b.yaml": unit}
    ).commit()
    with brisk_agent(cluster, repo, "--keys", age_key.file) as agent:
        agent.until(lambda: "cannot fetch" in agent.get("/api/status")[1])
        told = [agent.get(path)[1] for path in ("/", "/api/status", "/metrics")]
    assert CANARY not in "".join([*told, *agent.output])


def test_nor_is_a_secret_that_was_substituted_into_a_path(repo, cluster, age_key):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    source = {"namespace": None, "sourceRef": BOOTSTRAP}
    files = {
        "root/a.yaml": kustomization("top", "units", postBuild=variables, **source),
        "root/s.yaml": age_key.encrypt(secret("variables", X=CANARY), "a.yaml", *SECRET_DATA),
        "units/a.yaml": kustomization("a", "apps/${X}", **source) + kustomization("b", "gone/${X}", **source),
        f"apps/{CANARY}/a.yaml": config_map("a"),
    }
    repo.write(files).commit()
    with brisk_agent(cluster, repo, "--path=root", "--keys", age_key.file) as agent:
        agent.until(lambda: "gone/" in (text := agent.get("/api/status")[1]) or "masked" in text)
        told = [agent.get(path)[1] for path in ("/", "/api/status", "/metrics")]
    assert cluster.get("configmaps", "a")
    assert "<masked>/a.yaml" in "".join(agent.output)
    assert [line for each in (*told, *agent.output) for line in each.splitlines() if CANARY in line] == []
