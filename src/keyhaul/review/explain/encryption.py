"""How one file is encrypted, and what each of its keys did."""

from typing import cast

from keyhaul.errors import KeyhaulError, NoKeyError
from keyhaul.problems import Problem
from keyhaul.review.explain.result import Encryption, ExplainedRecipient
from keyhaul.review.rendering import ReviewOpener
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import KeyUse, in_full
from keyhaul.secrets.sops.metadata import Metadata


def encryption_of(files: Files, path: str) -> Encryption | None:
    """`files` are those of a review's render."""
    schemes: list[str] = []
    recipients: list[ExplainedRecipient] = []
    metadata, failure = None, None
    try:
        stored = files.peek(path)
        schemes += [layer.scheme for layer in stored.decryptions] + ["sops"] * bool(stored.sops)
        for layer in stored.decryptions:
            recipients += [
                ExplainedRecipient(layer.scheme, use.provider, use.key, opened_with=use.credential)
                for use in layer.keys
            ]
        if stored.unopened:
            for label, _, reason in (each.partition("\t") for each in stored.unopened.details):
                provider, _, key = label.partition(" ")
                recipients.append(ExplainedRecipient(schemes[-1], provider, key, reason=reason))
        if stored.sops:
            metadata = stored.sops.metadata
            opener = cast(ReviewOpener, files.opener).of_file(path, stored.data)
            recipients += _sops_recipients(opener.keyring, metadata)
        failure = files.read(path).unopened
    except KeyhaulError as error:
        problem: Problem | None = Problem.of(error.at(path))
    else:
        if not schemes:
            return None
        problem = Problem.of(failure) if failure else None
    return Encryption(
        schemes=tuple(schemes),
        opens=problem is None,
        rule=f"{metadata.rule.name}: {metadata.rule.pattern}" if metadata else None,
        threshold=metadata.threshold if metadata else 1,
        recipients=tuple(recipients),
        problem=problem,
    )


def _sops_recipients(keyring: Keyring, metadata: Metadata) -> list[ExplainedRecipient]:
    """As a sync would try them, so no key service is called for a file that a local key opens."""
    uses: list[KeyUse] = []
    reasons: dict[str, str] = {}
    try:
        _, uses = keyring.data_key(metadata.groups, metadata.threshold)
    except NoKeyError as error:
        reasons = {label: reason for label, _, reason in (each.partition("\t") for each in error.details)}
    credentials = {(use.provider, use.key): use.credential for use in uses}
    recipients = []
    for number, group in enumerate(metadata.groups, 1):
        prefix = f"group {number}: " if metadata.groups[1:] else ""
        for key in group:
            reason = reasons.get(f"{prefix}{key.provider} {in_full(key.name)}")
            opened_with = credentials.get((key.provider, key.name))
            recipients.append(ExplainedRecipient("sops", key.provider, key.name, number, opened_with, reason))
    return recipients
