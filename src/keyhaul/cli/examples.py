"""The examples that end each command's help."""

from functools import partial

import click

EXAMPLES: dict[str, dict[str, str]] = {
    "demo": {"See a sync work, with no cluster of your own": "keyhaul demo"},
    "init": {"Start to keep secrets in this repository": "keyhaul init"},
    "doctor": {
        "Find out whether this key opens all that production needs": (
            "keyhaul doctor --path clusters/production --keys cluster.agekey"
        ),
    },
    "sandbox": {"Get an API server to try things on": "keyhaul sandbox"},
    "completion": {
        "In ~/.bashrc": 'eval "$(keyhaul completion bash)"',
        "In ~/.zshrc, after compinit": 'eval "$(keyhaul completion zsh)"',
        "In ~/.config/fish/config.fish": "keyhaul completion fish | source",
    },
    "sync": {
        "Try this checkout, and change nothing": "keyhaul sync --path clusters/production --dry-run",
        "Apply a branch, delete what has left it, and wait until all is ready": (
            "keyhaul sync git@example.com:team/deploy.git --ref main --prune --wait"
        ),
    },
    "run": {
        "Follow a branch": (
            "keyhaul run git@example.com:team/deploy.git --ref main --keys /etc/keyhaul/keys"
        ),
    },
    "install": {
        "Start an agent, and get its deploy key": (
            "keyhaul install git@example.com:team/deploy.git --image example.com/keyhaul:0.1.0 "
            "--keys cluster.agekey"
        ),
        "Let it upgrade itself from Git": (
            "keyhaul install git@example.com:team/deploy.git --image example.com/keyhaul:0.1.0 "
            "--export > keyhaul.yaml"
        ),
    },
    "images": {
        "See which images have a newer tag": "keyhaul images --path clusters/production",
        "Write those tags into the files": "keyhaul images --path clusters/production --write",
    },
    "identity": {"Save the key for your Git server": "keyhaul identity > deploy-key.pub"},
    "render": {
        "Print the objects, with secrets masked": (
            "keyhaul render --path clusters/production --keys cluster.agekey"
        ),
    },
    "check": {"Check a branch": "keyhaul check --path clusters/production --base origin/main"},
    "diff": {
        "Compare with the cluster": "keyhaul diff --path clusters/production --keys cluster.agekey",
        "Compare with another branch": "keyhaul diff --path clusters/production --base origin/main",
    },
    "explain": {
        "Why a file is not applied": "keyhaul explain apps/shop/mail.yaml --path clusters/production",
    },
    "status": {
        "Show the whole sync": "keyhaul status",
        "Show one unit, in another cluster": "keyhaul status shop --context staging",
    },
    "history": {"See who or what has changed a unit lately": "keyhaul history shop --since 2h"},
    "trigger": {
        "Deploy what you have just pushed": "keyhaul trigger",
        "Sync one unit, even a manual one": "keyhaul trigger shop",
    },
    "suspend": {
        "Leave a path and a release alone": "keyhaul suspend apps helmrelease/web",
        "List what is suspended": "keyhaul suspend",
    },
    "rollback": {
        "See what going back would change": "keyhaul rollback shop --dry-run",
        "Go back to a tag": "keyhaul rollback shop --to v1.4.2",
    },
    "resume": {"Let a unit follow the repository again": "keyhaul resume shop"},
    "encrypt": {
        "Encrypt a file in place, by the rules in .sops.yaml": "keyhaul encrypt -i secret.yaml",
        "Encrypt only its passwords": "keyhaul encrypt -i --encrypted-regex '^password$' release.yaml",
    },
    "decrypt": {
        "Print a file": "keyhaul decrypt secret.yaml --keys cluster.agekey",
        "Print one value": "keyhaul decrypt --extract database.password secret.yaml",
    },
    "edit": {"Change a file in $EDITOR": "keyhaul edit secret.yaml"},
    "set": {
        "Take a value from standard input": "keyhaul set secret.yaml database.password < password.txt",
        "Make up a random one": "keyhaul set secret.yaml database.password --generate",
        "As in sops": """keyhaul set secret.yaml '["database"]["port"]' 5432""",
    },
    "unset": {"Remove one value": "keyhaul unset secret.yaml database.user"},
    "exec-env": {
        "Run a program with the values as variables": "keyhaul exec-env secret.env './migrate --all'"
    },
    "exec-file": {
        "Give a program the plaintext as a file": "keyhaul exec-file secret.yaml './server --config {}'",
    },
    "rekey": {
        "After a change to .sops.yaml, see which files it affects": "keyhaul rekey --dry-run",
        "Change them": "keyhaul rekey",
    },
    "access": {
        "See who can read which file": "keyhaul access",
        "List the values to change now that Ann has left": 'keyhaul access --key "$ANNS_PUBLIC_KEY"',
    },
    "git": {"Once in each clone": "keyhaul git setup"},
    "git setup": {"Once in each clone": "keyhaul git setup"},
    "git textconv": {"See a file as git diff does": "keyhaul git textconv secret.yaml"},
    "git merge-driver": {
        "Merge into ours.yaml, as git merge does": (
            "keyhaul git merge-driver base.yaml ours.yaml theirs.yaml 7 secret.yaml"
        ),
    },
    "ksops": {"Print the Secrets that a generator lists": "keyhaul ksops secret-generator.yaml"},
    "argocd": {"As the plugin's generate command": "keyhaul argocd generate --keys /etc/keyhaul/keys"},
    "argocd discover": {"As the plugin's discover.find command": "keyhaul argocd discover"},
    "argocd generate": {
        "As the plugin's generate command": "keyhaul argocd generate --keys /etc/keyhaul/keys"
    },
}
"""By command: what it is for, and the line to type."""


def add_examples(command: click.Command, name: str) -> None:
    # click would indent an epilog, and wrap its lines, which could then not be copied.
    command.format_epilog = partial(_write, command, name)  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for word, subcommand in command.commands.items():
            add_examples(subcommand, f"{name} {word}")


def _write(command: click.Command, name: str, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    type(command).format_epilog(command, ctx, formatter)
    with formatter.section("Examples"):
        formatter.write("\n".join(f"  # {purpose}\n  {line}\n" for purpose, line in EXAMPLES[name].items()))
