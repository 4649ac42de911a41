"""How the agent logs in to Git."""

import os
from dataclasses import replace
from pathlib import Path

from keyhaul.agent import log
from keyhaul.agent.deploy_key import fingerprint, public_half, stored_key
from keyhaul.agent.settings import AgentSettings
from keyhaul.errors import KeyhaulError, SetupError
from keyhaul.kube.client import Client
from keyhaul.programs.threads import in_thread
from keyhaul.source.login import Login
from keyhaul.source.mounted import read_mounted
from keyhaul.source.open import is_artifact
from keyhaul.source.url import GitUrl, looks_like_url

_ENTRIES = (
    *("username", "password", "bearerToken", "identity", "known_hosts"),
    *("ca.crt", "caFile", "tls.crt", "tls.key", "githubAppID", "githubAppPrivateKey"),
    *("githubAppInstallationID", "githubAppInstallationOwner", "githubAppBaseURL"),
)


class Logins:
    def __init__(self, settings: AgentSettings) -> None:
        self._where, self._may_make_key = settings.identity, not settings.sync.dry_run
        is_git = looks_like_url(settings.source) and not is_artifact(settings.source)
        self._url = GitUrl(settings.source) if is_git else None
        self._warned: set[str] = set()
        self._last_key = b"", b""
        self.public_key = ""
        """Of the deploy key that was last seen."""

    async def current(self, client: Client) -> Login | None:
        """Everything is read again, so that a rotation needs no restart."""
        where, url = self._where, self._url
        is_ssh = url is not None and url.scheme == "ssh"
        has_own_ssh = bool(os.environ.get("GIT_SSH_COMMAND") or os.environ.get("GIT_SSH"))
        login = _mounted_login(where.credentials) if where.credentials else Login()
        try:
            login = await self._with_deploy_key(client, login)
        except KeyhaulError as error:
            if is_ssh and not has_own_ssh:
                raise
            self._warn_once("going on without a deploy key", str(error))
        if url and url.scheme in ("http", "https") and where.credentials:
            hint = f"check the username, password, bearerToken and ca.crt in {where.credentials}"
            refused = r"read Username|Authentication failed|error: 40[13]|certificate"
            return replace(login, identity=b"", hints=((refused, hint),))
        if not (url and is_ssh):
            return None
        if has_own_ssh:
            if where.known_hosts or where.credentials:
                self._warn_once(
                    "--known-hosts and --git-credentials have no effect", "GIT_SSH_COMMAND or GIT_SSH is set"
                )
            return None
        # The line break keeps an empty file from standing for the usual files.
        known_hosts = read_mounted(where.known_hosts) + b"\n" if where.known_hosts else login.known_hosts
        return replace(login, known_hosts=known_hosts, uses_own_keys=True, hints=self._ssh_hints(url, login))

    async def _with_deploy_key(self, client: Client, login: Login) -> Login:
        where = self._where
        key, place = login.identity, str(where.credentials)
        # fluxd mounts its Secret for root alone. The API server has the same key.
        if not key and where.mount and os.access(where.mount / where.data_key, os.R_OK):
            key, place = read_mounted(where.mount / where.data_key).strip(), str(where.mount)
        if not key:
            key = await stored_key(client, where, may_make=self._may_make_key)
            place = f"the Secret {where.secret}"
        login = replace(login, identity=key)
        if key and (key, login.password) != self._last_key:  # loading an RSA key is slow
            self.public_key = public = await in_thread(lambda: public_half(login, place))
            self._last_key = key, login.password
            log.info("deploy key", public_key=public, fingerprint=fingerprint(public), kept_in=place)
        return login

    def _ssh_hints(self, url: GitUrl, login: Login) -> tuple[tuple[str, str], ...]:
        where = self._where
        scan = f"ssh-keyscan {f'-p {url.port} ' if url.port else ''}{url.host}"
        mounted = where.credentials / "known_hosts" if where.credentials and login.known_hosts else None
        file = where.known_hosts or mounted or "a file that --known-hosts names"
        secret = f"--state-namespace {where.secret_namespace} --k8s-secret-name {where.secret_name}"
        if login.identity:
            key = fingerprint(self.public_key)
            no_access = f"give the key {key} access to the repository; `keyhaul identity {secret}` prints it"
        else:
            no_access = "a dry run makes no deploy key; load a key that the server accepts into ssh-agent"
        return (
            (
                "IDENTIFICATION HAS CHANGED",
                f"ask the server's owner why its host key changed, then update {file}",
            ),
            ("Host key verification failed", f"check the output of `{scan}`, and add it to {file}"),
            (r"Permission denied \(|Repository not found|marked as read only", no_access),
        )

    def _warn_once(self, event: str, reason: str) -> None:
        if event not in self._warned:
            self._warned.add(event)
            log.warning(event, reason=reason)


def _mounted_login(folder: Path) -> Login:
    entries = {name: data for name in _ENTRIES if (data := read_mounted(folder / name, optional=True))}
    if not entries:
        raise SetupError(
            "found no Git credentials in this folder",
            file=str(folder),
            hint="--git-credentials takes a mounted Secret with password, bearerToken, identity or ca.crt, "
            "or that of a GitHub App",
        )
    return Login.from_secret(entries)
