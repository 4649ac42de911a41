import shlex
import signal
from contextlib import ExitStack, suppress

import click

from keyhaul.cli import terminal
from keyhaul.kube import sandbox as local


@click.command()
def sandbox() -> None:
    """Start a throwaway API server, and print its kubeconfig's path.

    It stops on Ctrl-C and keeps nothing. It has no nodes, so no pod ever starts.
    """
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with terminal.progress():
            box = stack.enter_context(local.sandbox())
        click.echo(box.kubeconfig)
        terminal.say(f"{box.server} is ready; Ctrl-C stops it. In another terminal:")
        terminal.say(f"  export KUBECONFIG={shlex.quote(str(box.kubeconfig))}")
        while True:
            signal.pause()
