"""The sync that a command steers."""

import click
from click.core import ParameterSource

from keyhaul.cli import terminal
from keyhaul.kube.client import Client
from keyhaul.state.finding import only_sync
from keyhaul.state.settings import SyncName


async def meant_sync(client: Client, name: SyncName) -> SyncName:
    """A name that was given, even `default`, is never taken for another."""
    if click.get_current_context().get_parameter_source("name") is not ParameterSource.DEFAULT:
        return name
    if (found := await only_sync(client, name)) != name:
        terminal.say(terminal.plain(f"Taking the only sync, {found.name}"))
    return found
