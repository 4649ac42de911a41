"""The subscriptions in force for one tree, with what only the cluster knows of them."""

import time
from dataclasses import dataclass, field
from functools import cached_property

from keyhaul.agent.alerts.subscriptions.application import shown
from keyhaul.agent.alerts.subscriptions.notices import Credentials
from keyhaul.build.problems import NotHonouredError
from keyhaul.dialects.argo.notifications.config import CONFIG, SECRET_NAME, Config
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import SECRET, Mask, Object, ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.tree.notifications import has_applications
from keyhaul.tree.scope import why_outside
from keyhaul.tree.subscriptions import Subscribed, Subscriptions, subscribing_keys
from keyhaul.tree.tenancy import may_create, tenants_of
from keyhaul.tree.tenants import Account
from keyhaul.tree.tree import Tree

_CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", namespaced=True)
_UNASKED_SECONDS = 600.0
"""Between looks for a ConfigMap that the cluster lacks and that no annotation needs."""


@dataclass(frozen=True, repr=False)
class Entry:
    app: Subscribed
    config: Config

    @cached_property
    def body(self) -> Object:
        return shown(self.app.manifest, self.app.namespace)

    @cached_property
    def variables(self) -> Object:
        project = self.app.project
        return {
            "context": self.config.context,
            "appProject": shown(project, project.id.namespace) if project else {},
        }

    @cached_property
    def needs_health(self) -> bool:
        return any(each.mentions("health") for each in self.app.routes.values())

    @cached_property
    def needs_clock(self) -> bool:
        conditions = (each for route in self.app.routes.values() for each in route.conditions)
        return any("now(" in f"{each.when} {each.once_per}".lower() for each in conditions)


@dataclass(repr=False)
class Roster:
    tree: Tree
    config: Config | None = None
    credentials: Credentials | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    """By unit."""
    problems: list[KeyhaulError] = field(default_factory=list)
    looked_at: float | None = None
    """When the cluster last had no ConfigMap."""
    is_lacking: bool = False
    """It lacks a ConfigMap or a right that may come without a commit."""


async def gather(client: Client, tree: Tree, last: Roster | None) -> Roster:
    roster = Roster(tree, looked_at=last.looked_at if last else None)
    if not has_applications(tree.rendered):
        return roster
    found = await in_thread(lambda: Subscriptions(tree.rendered, tree.namespace))
    config = roster.config = found.config or await _live_config(client, found, roster, last)
    apps = await in_thread(lambda: found.resolve(config, "the repository or the cluster"))
    roster.problems, roster.is_lacking = found.problems, bool(found.problems) and not found.config
    if not (config and apps):
        return roster
    roster.problems += (each.at(None, None, str(found.config_id)) for each in found.remarks(config))
    if found.secret_name is None and last and last.credentials:  # its unit has no build
        roster.credentials = last.credentials
    else:
        wanted = ObjectId(*SECRET, found.namespace, found.secret_name or SECRET_NAME)
        roster.credentials = Credentials(wanted, await in_thread(lambda: found.secret_in_git))
    rights: dict[object, bool] = {}
    for app in apps:
        unit = app.unit
        assert unit.id
        kind = unit.id._replace(namespace=app.namespace, name="")
        tenants = tenants_of(tree.graph, unit.parent) if unit.parent else ()
        for tenant in (each for each in tenants if (each, kind) not in rights):
            rights[tenant, kind] = await _may(client, tenant, kind)
        if all(rights[each, kind] for each in tenants):
            roster.entries[unit.name] = Entry(app, config)
        else:
            refusal = "its subscriptions are not delivered: its tenant may not create Applications there"
            roster.problems.append(unit.blame(NotHonouredError(refusal)))
            roster.is_lacking = True
    return roster


async def _may(client: Client, tenant: Account, kind: ObjectId) -> bool:
    try:
        return await may_create(client, tenant, kind)
    except KeyhaulError as error:
        if error.temporary:
            raise
        return False


async def _live_config(
    client: Client, found: Subscriptions, roster: Roster, last: Roster | None
) -> Config | None:
    def is_asked_for() -> bool:
        declared = (each for app in found.applications() for each in (app.manifest, app.project) if each)
        return any(map(subscribing_keys, declared))

    is_needed, now, tree = await in_thread(is_asked_for), time.monotonic(), roster.tree
    if why_outside(tree.settings, found.config_id):
        return None
    if not is_needed and roster.looked_at is not None and now < roster.looked_at + _UNASKED_SECONDS:
        return None
    try:
        live = await client.get(_CONFIG_MAPS, found.namespace, CONFIG)
    except KeyhaulError as error:
        if error.temporary and (is_needed or (last and last.entries)):
            raise
        if error.temporary:
            return None
        live = None  # rights to Argo CD's namespace are not asked of a cluster that has no Argo CD
    data = (live or {}).get("data")
    roster.looked_at = None if data else now
    if not data:
        return None
    # A chart may have made it from encrypted values.
    is_secret = await in_thread(lambda: tree.rendered.redactor.finds(data.get("context", "")))
    return Config(data, Mask(frozenset([("data", "context")] if is_secret else ())))
