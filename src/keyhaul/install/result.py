"""What an installation did, or would do. These are the shapes of `-o json`, and hold nothing secret."""

from msgspec import Struct

from keyhaul.model import Object
from keyhaul.problems import Problem
from keyhaul.state.report import Action


class Change(Struct, rename="camel"):
    action: Action
    kind: str
    namespace: str
    name: str


class GivenKey(Struct, rename="camel"):
    action: Action
    file: str
    entry: str
    public_key: str | None


class Installed(Struct, rename="camel", kw_only=True):
    ok: bool = True
    dry_run: bool
    server: str
    context: str | None
    objects: list[Change] = []
    keys: list[GivenKey] = []
    deploy_key: str | None = None
    fingerprint: str | None = None
    warnings: list[Problem] = []
    errors: list[Problem] = []


class Exported(Struct, rename="camel", kw_only=True):
    ok: bool = True
    manifests: list[Object]
    values_from: str | None = None
    """The server whose installed values these start from."""
    warnings: list[Problem] = []
    errors: list[Problem] = []
