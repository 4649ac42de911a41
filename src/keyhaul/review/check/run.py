"""Checks a repository, with whatever keys are at hand and no cluster."""

from dataclasses import dataclass, field

from keyhaul.render.context import RenderSettings
from keyhaul.review.check.files import file_findings
from keyhaul.review.check.findings import Finding
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot


@dataclass(frozen=True)
class CheckRequest:
    paths: tuple[str, ...] = ()
    settings: RenderSettings = field(default_factory=RenderSettings)
    follows: bool = True
    namespace: str = "default"
    ignore_mac: bool = False
    recipients: tuple[str, ...] = ()
    base: Snapshot | None = None


def check(snapshot: Snapshot, keyring: Keyring, request: CheckRequest) -> list[Finding]:
    files = Files(snapshot, Opener(keyring, request.ignore_mac, stands_in=True))
    return file_findings(files, request.recipients, request.base)
