"""The Secrets that an installation writes. Keys are only ever added; Git credentials can be renewed."""

import base64
from collections.abc import Callable, Mapping

from keyhaul.errors import InputError, SetupError
from keyhaul.install.files import read_given
from keyhaul.install.request import Request
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object
from keyhaul.source.url import GitUrl
from keyhaul.state.report import Action

Entries = dict[str, bytes]

# Not the sync's manager, so that no manifest in Git can make these entries its own and drop them.
_MANAGER = "keyhaul-install"
_WRITE_ATTEMPTS = 5
_SERVER = "server"


def git_entries(request: Request, url: GitUrl | None) -> Entries:
    """In Flux's form."""
    entries: Entries = {}
    if username := request.username or (url and url.username):
        entries["username"] = username.encode(errors="surrogateescape")
    if request.token_file:
        token = read_given(request.token_file, "--git-token-file").removeprefix(b"\xef\xbb\xbf").strip()
        if len(token.splitlines()) != 1 or b"\0" in token:
            raise InputError("a token must be one line of text", file=str(request.token_file))
        entries["password"] = token
    if request.authority_file:
        entries["ca.crt"] = authority = read_given(request.authority_file)
        if b"-----BEGIN CERTIFICATE" not in authority or b"PRIVATE KEY" in authority:
            raise InputError(
                "--git-ca-file takes PEM certificates, and no key", file=str(request.authority_file)
            )
    return entries | {_SERVER: url.server.encode()} if entries and url else {}


def renewed(given: Entries, stored: Entries) -> Entries:
    """A stored token never goes to another server than its own."""
    if not stored or stored.get(_SERVER) == given[_SERVER]:
        return given
    return dict.fromkeys(stored, b"") | given


def is_for(stored: Entries, url: GitUrl | None) -> bool:
    return url is not None and stored.get(_SERVER) == url.server.encode()


def entries_of(secret: Object | None) -> Entries:
    return {name: base64.b64decode(text) for name, text in ((secret or {}).get("data") or {}).items()}


async def store(
    client: Client, namespace: str, name: str, wanted: Callable[[Entries], Entries], *, dry_run: bool
) -> Action:
    """`wanted` sees the stored entries. The write is conditional, so it never undoes someone else's."""
    for _ in range(_WRITE_ATTEMPTS):
        live = await client.get(SECRETS, namespace, name)
        stored = entries_of(live)
        new = {entry: data for entry, data in wanted(stored).items() if stored.get(entry) != data}
        if not new:
            return Action.UNCHANGED
        try:
            if not dry_run:
                await _write(client, namespace, name, live, new)
        except ApiError as error:
            if error.status == 409:
                continue
            raise error.at(None, subject=f"Secret/{namespace}/{name}") from None
        return Action.CONFIGURED if live else Action.CREATED
    raise SetupError(f"something else keeps changing the Secret {namespace}/{name}")


async def _write(
    client: Client, namespace: str, name: str, live: Object | None, entries: Mapping[str, bytes]
) -> None:
    data = {entry: base64.b64encode(value).decode() for entry, value in entries.items()}
    if live:
        unchanged = {"resourceVersion": live["metadata"]["resourceVersion"]}
        await client.merge(SECRETS, namespace, name, {"metadata": unchanged, "data": data}, manager=_MANAGER)
    else:
        metadata = {"name": name, "namespace": namespace, "annotations": {"keyhaul.dev/prune": "disabled"}}
        await client.create(SECRETS, {"metadata": metadata, "data": data}, manager=_MANAGER)
