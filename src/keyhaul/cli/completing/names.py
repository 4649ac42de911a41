"""The names that only a kubeconfig or a cluster knows."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from keyhaul.cli.completing.line import Line
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError
from keyhaul.kube.config import context_names, load_config
from keyhaul.model import dig
from keyhaul.programs.threads import in_background

if TYPE_CHECKING:
    from keyhaul.kube.client import Client

_SECONDS = 2.0


def names_for(line: Line) -> list[str]:
    given = line.value("kubeconfig")
    # The shell has not expanded the line yet.
    kubeconfig = Path(os.path.expandvars(given)).expanduser() if given else None
    seconds = parse_duration(os.environ.get("KEYHAUL_COMPLETION_TIMEOUT", "")) or _SECONDS
    if line.parameter and line.parameter.name == "context":
        return in_background(lambda: context_names(kubeconfig)).result(seconds)

    import asyncio

    from keyhaul.kube.client import connect

    async def ask() -> list[str]:
        config = load_config(kubeconfig, line.value("context"))
        if dig(config.user, "exec", "interactiveMode") == "Always":
            return []
        async with connect(config) as client:
            return await _stored_names(client, line)

    _keep_plugins_off_the_screen()
    return in_background(lambda: asyncio.run(ask())).result(seconds)


def _keep_plugins_off_the_screen() -> None:
    """A credential plugin never has the terminal, but it could still open a window for a login."""
    os.environ["BROWSER"] = "true"
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        os.environ.pop(name, None)


async def _stored_names(client: "Client", line: Line) -> list[str]:
    from keyhaul.state.control import read_control
    from keyhaul.state.finding import only_sync
    from keyhaul.state.settings import SyncName
    from keyhaul.state.store import Store, stored_syncs

    name = line.value("name")
    sync = SyncName(name or SyncName.name, line.value("state_namespace") or SyncName.state_namespace)
    if line.parameter and line.parameter.name == "name":
        return [each.name for each in await stored_syncs(client, sync.state_namespace)]
    if not name:
        sync = await only_sync(client, sync)
    if line.command.name == "resume":
        control = await read_control(client, sync)
        units = {each.unit for each in control.suspended} | {each.unit for each in control.pinned}
    else:
        latest = (await Store(client, sync).load_existing()).latest
        units = {each.name for each in latest.units} if latest else set()
    if not any(unit.startswith(line.typed) for unit in units):
        units = _short_forms(units, line.typed)
    return sorted(units - set(line.arguments))


def _short_forms(units: Collection[str], typed: str) -> set[str]:
    """Such as web or helmrelease/web, where a command would know which unit is meant."""
    from keyhaul.state.control import resolve

    found = set()
    for unit in units:
        parts = unit.lower().split("/")
        for form in (parts[-1], f"{parts[0]}/{parts[-1]}"):
            if form.startswith(typed):
                with suppress(InputError):
                    resolve(form, units, "unit")
                    found.add(form)
    return found
