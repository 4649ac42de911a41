"""Installs the agent, or exports its manifests. Every check comes before the first write."""

import asyncio
import posixpath
from dataclasses import replace
from functools import partial

from keyhaul.agent import deploy_key
from keyhaul.agent.settings import IdentitySettings, deploy_key_secret
from keyhaul.errors import KeyhaulError, OwnershipError, SetupError
from keyhaul.install import credentials, values
from keyhaul.install.credentials import Entries
from keyhaul.install.keys import Key, entry_for, read_keys
from keyhaul.install.manifests import Address, manifests, record_of
from keyhaul.install.plan import check_owner, plan
from keyhaul.install.request import Request
from keyhaul.install.result import Change, Exported, GivenKey, Installed
from keyhaul.install.trial import try_repository
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.resources import SECRETS, Resource
from keyhaul.model import Object, dig
from keyhaul.problems import Problem
from keyhaul.redact import Redactor
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.source.login import Login
from keyhaul.source.url import GitUrl
from keyhaul.state.report import Action
from keyhaul.state.store import Store

_DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments", namespaced=True)


async def export(request: Request, config: ClusterConfig | None) -> Exported:
    """It starts from what is installed, or an agent that took itself over would lose those settings."""
    record = None
    if config:
        async with connect(config) as client:
            record = record_of(await _deployment(client, request))
    chosen = values.chosen(request, record.values if record else {})
    warnings = []
    if not record and (request.keys or request.token_file or request.authority_file):
        hint = "the same command without --export gives them to the cluster"
        warnings.append(SetupError("keys and Git credentials are never exported", hint=hint))
    if chosen.get("namespaces"):
        hint = "keep these manifests outside the paths that it syncs"
        warnings.append(
            SetupError("an agent that is confined to `namespaces` cannot manage itself", hint=hint)
        )
    return Exported(
        manifests=manifests(request, chosen),
        values_from=config.server if config and record else None,
        warnings=list(map(Problem.of, warnings)),
    )


async def install(request: Request, config: ClusterConfig, *, dry_run: bool) -> Installed:
    url = values.git_url(request.source)
    keys, login = read_keys(request.keys, request.recipients), credentials.git_entries(request, url)
    redactor = Redactor()  # an admission webhook may quote what it refuses
    secrets = [login.get("password", b""), *(key.file.data for key in keys)]
    redactor.learn(lambda: [data.decode(errors="replace").strip() for data in secrets if data])

    async with connect(config, redactor) as client:
        installed = await _deployment(client, request)
        record = None if request.reset_values else record_of(installed)
        chosen = values.chosen(
            request, record.values if record else await _fresh_values(client, request, url)
        )
        objects = manifests(request, chosen)
        await _check_source(client, request, url, chosen)
        namespace, *steps = await plan(client, request, objects, installed)
        trial = Installed(dry_run=True, server=config.server, context=config.context)
        await _store_secrets(client, request, keys, login, chosen, trial)

        done = Installed(dry_run=dry_run, server=config.server, context=config.context)
        if url and not request.no_check:
            adds_keys = any(key.action is Action.CREATED for key in trial.keys)
            doubts = await _try_repository(client, request, url, chosen, keys, login, adds_keys=adds_keys)
            done.warnings += map(Problem.of, doubts)
        for step in (namespace, *steps):
            if not dry_run:
                await step.take(client)
            address = Address.of(step.body)
            done.objects.append(Change(step.action, address.kind, address.namespace, address.name))
            if step is namespace:  # the Secrets come before the pods that mount them
                await _store_secrets(client, request, keys, login, chosen, done)
        done.warnings += map(Problem.of, await _doubts(client, request, objects[-1], done))
        if url and url.scheme == "http" and "password" in login:
            done.warnings.append(Problem.of(SetupError("over http://, the token travels in clear")))
        return done


async def _deployment(client: Client, request: Request) -> Object | None:
    if live := await client.get(_DEPLOYMENTS, request.namespace, request.release):
        check_owner(live, {}, request)
    return live


async def _entries(client: Client, request: Request, name: str | None) -> Entries:
    return credentials.entries_of(await client.get(SECRETS, request.namespace, name)) if name else {}


async def _fresh_values(client: Client, request: Request, url: GitUrl | None) -> Object:
    """A stored token outlives the values, as the keys and the deploy key do."""
    if credentials.is_for(await _entries(client, request, request.git_secret), url):
        return {"git": {"credentialsSecret": request.git_secret}}
    return {}


async def _try_repository(
    client: Client,
    request: Request,
    url: GitUrl,
    chosen: Object,
    keys: list[Key],
    given: Entries,
    *,
    adds_keys: bool,
) -> list[KeyhaulError]:
    git, files = chosen["git"], [key.file for key in keys]
    for name in chosen["keySecrets"]:
        stored = await _entries(client, request, name)
        files += [KeyFile(f"{name}/{entry}", data) for entry, data in stored.items()]
    entries = await _entries(client, request, git.get("credentialsSecret"))
    if given and git.get("credentialsSecret") == request.git_secret:
        entries |= credentials.renewed(given, entries)
    login = Login.from_secret(entries)
    if url.scheme == "ssh":  # the server may not have the deploy key yet
        hosts = login.known_hosts or (git.get("knownHosts") or "").encode()
        login = replace(login, known_hosts=hosts, uses_own_keys=True)
    return await asyncio.to_thread(
        try_repository, url, git.get("ref") or None, git.get("paths") or (), login, files, adds_keys=adds_keys
    )


async def _check_source(client: Client, request: Request, url: GitUrl | None, chosen: Object) -> None:
    """The agent would refuse an inventory of another source in every pass, and only its log would say so."""
    stored = await Store(client, request.name).load()
    if not (stored and url) or stored.spoke or "--adopt" in (chosen.get("extraArgs") or ()):
        return
    paths = tuple(
        sorted({posixpath.normpath(path.strip("/")) for path in chosen["git"].get("paths") or ["."]})
    )
    if (stored.repository, stored.paths) != (url.identity, paths):
        raise OwnershipError(
            f"the sync {request.name} belongs to another source",
            details=[
                f"it has\t{stored.repository}, path {', '.join(stored.paths)}",
                f"this is\t{url.identity}, path {', '.join(paths)}",
            ],
            hint="give this source its own --name, or make it the old one's successor "
            "with --chart-set 'extraArgs=[--adopt]'",
        )


async def _store_secrets(
    client: Client, request: Request, keys: list[Key], login: Entries, chosen: Object, done: Installed
) -> None:
    await _store_keys(client, request, keys, done)
    if login and dig(chosen, "git", "credentialsSecret") == request.git_secret:
        place = request.namespace, request.git_secret
        action = await credentials.store(
            client, *place, partial(credentials.renewed, login), dry_run=done.dry_run
        )
        done.objects.append(Change(action, "Secret", *place))
    url = values.git_url(request.source)
    if url and url.scheme == "ssh":
        await _find_deploy_key(client, request, chosen, done)


async def _store_keys(client: Client, request: Request, keys: list[Key], done: Installed) -> None:
    def with_keys(stored: Entries) -> Entries:
        entries, done.keys = dict(stored), []
        for key in keys:
            entry = entry_for(key, entries, f"{request.namespace}/{request.key_secret}")
            action = Action.UNCHANGED if entry in entries else Action.CREATED
            done.keys.append(GivenKey(action, key.file.origin, entry, key.public))
            entries[entry] = key.file.data
        return entries

    if keys:
        place = request.namespace, request.key_secret
        action = await credentials.store(client, *place, with_keys, dry_run=done.dry_run)
        done.objects.append(Change(action, "Secret", *place))


async def _find_deploy_key(client: Client, request: Request, chosen: Object, done: Installed) -> None:
    """As the agent will: the user's own identity, or else the one that is stored or made now."""
    name = dig(chosen, "git", "credentialsSecret")
    login = Login.from_secret(await _entries(client, request, name))
    if not login.identity:
        name = deploy_key_secret(request.name)
        where = IdentitySettings(name, request.namespace)
        had_one = await deploy_key.stored_key(client, where, may_make=False)
        login = Login(
            identity=had_one or await deploy_key.stored_key(client, where, may_make=not done.dry_run)
        )
        done.objects.append(
            Change(Action.UNCHANGED if had_one else Action.CREATED, "Secret", request.namespace, name)
        )
    if login.identity:
        done.deploy_key = deploy_key.public_half(login, f"the Secret {request.namespace}/{name}")
        done.fingerprint = deploy_key.fingerprint(done.deploy_key)


async def _doubts(
    client: Client, request: Request, deployment: Object, done: Installed
) -> list[KeyhaulError]:
    """About the Secrets that the pods mount."""
    present = {change.name for change in done.objects if change.kind == "Secret"}
    doubts: list[KeyhaulError] = []
    volumes = [each for each in deployment["spec"]["template"]["spec"]["volumes"] if "secret" in each]
    for volume in volumes:
        name = volume["secret"]["secretName"]
        if name in present or await client.get(SECRETS, request.namespace, name, metadata_only=True):
            continue
        if not volume["secret"].get("optional"):
            doubts.append(
                SetupError(f"the pods wait for the Secret {request.namespace}/{name}, which is missing")
            )
        elif name == request.key_secret and sum(each["name"].startswith("keys-") for each in volumes) == 1:
            hint = "unless a key service opens the repository's files, add one with --keys"
            doubts.append(SetupError("the agent has no decryption key", hint=hint))
    return doubts
