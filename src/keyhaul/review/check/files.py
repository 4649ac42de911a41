"""The findings that come from files alone, with no render."""

from collections.abc import Sequence

from keyhaul.review.check.findings import Finding
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Snapshot


def file_findings(files: Files, recipients: Sequence[str], base: Snapshot | None) -> list[Finding]:
    return []
