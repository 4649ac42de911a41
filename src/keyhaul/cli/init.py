import shlex
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import dns_label, option
from keyhaul.cli.terminal import show_warnings


@click.command()
@click.argument("folder", default=".", type=click.Path(path_type=Path, readable=False))
@option("--state-namespace", default="keyhaul", type=dns_label, metavar="NAME", help="Where the agent runs.")
def init(folder: Path, state_namespace: str) -> None:
    """Make an age key, and a .sops.yaml in FOLDER that encrypts to it.

    A key or a .sops.yaml that exists is kept as it is.
    """
    from keyhaul.authoring.init import initialise

    done = initialise(folder)
    show_warnings(done.warnings)
    options = ["--keys", str(done.key_file)]
    if done.position:
        options += ["--recipient", done.recipient]
    if state_namespace != "keyhaul":
        options += ["--state-namespace", state_namespace]
    lines = [
        f"{'Made the age key' if done.made_key else 'Using the age key'} {done.key_file}",
        f"Its public key is {done.recipient}",
        f"Wrote {done.config}; commit it" if done.made_config else f"Kept {done.config} as it is",
        "",
        "Back the key up, outside Git. Without it, nothing that is encrypted to it can be read.",
        "",
        "Encrypt a Secret:",
        "  keyhaul encrypt -i secret.yaml",
        "",
        "Start the agent with it:",
        f"  keyhaul install URL --image IMAGE {shlex.join(options)}",
        "",
        "Or, to install the chart with helm and --set 'keySecrets={keys}', give the cluster the key:",
        *(f"  {command}" for command in done.cluster_commands(state_namespace)),
    ]
    click.echo("\n".join(map(terminal.plain, lines)))
