"""Secrets in the part of a SOPS file that its rule leaves in clear."""

from collections.abc import Iterator
from contextlib import suppress

from keyhaul.errors import IntegrityError
from keyhaul.review.check.files.harmless import is_secret_at
from keyhaul.review.check.files.references import names_a_secret
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import Lines
from keyhaul.secrets.sops.container import Format, SopsFile
from keyhaul.secrets.sops.copies import clear_copies, is_credential
from keyhaul.secrets.sops.decrypt import decrypt_documents
from keyhaul.secrets.sops.misplaced import MISPLACED, PUT_BACK, misplaced_values
from keyhaul.secrets.sops.selection import leaves_of
from keyhaul.secrets.sops.wrapped_lines import wrapped_values
from keyhaul.yamlio.tree import Mapping

_ROTATE = "if it was ever pushed, change the value too"


def copy_findings(path: str, data: bytes, sops: SopsFile, data_key: bytes | None) -> Iterator[Finding]:
    rule, lines = sops.metadata.rule, Lines(data)
    plain: list[Mapping] = []
    with suppress(IntegrityError):  # which has a finding of its own
        plain = decrypt_documents(sops, data_key, ignore_mac=True) if data_key else []
    for copy in clear_copies(sops.documents, rule, plain):
        place = copy.place
        line = place.line or lines.in_json(place.path)
        if place.is_comment and (at := data.find(place.text.split("\n")[0].encode(errors="replace"))) >= 0:
            line = lines.at(at)
        fix = f"remove the copy with `keyhaul edit`; {_ROTATE}"
        yield finding(Code.CLEAR_COPY, path, line, copy.message, fix, key_path=place.path)
    if sops.format in (Format.DOTENV, Format.INI):
        for key_path, number in wrapped_values((plain or sops.documents)[0]):
            message = "the value goes on in this line, which sops took for a key and left in clear"
            fix = f"join the lines with `keyhaul edit`; {_ROTATE}"
            yield finding(Code.CLEAR_SECRET, path, number or 1, message, fix, key_path=key_path)
    for document in sops.documents:
        for leaf in misplaced_values(document, rule):
            line, fix = lines.of(leaf), f"with `keyhaul edit`, {PUT_BACK}; {_ROTATE}"
            yield finding(Code.CLEAR_SECRET, path, line, MISPLACED, fix, key_path=leaf.path)
    for document in sops.documents if rule.is_for_manifests else ():
        for leaf in leaves_of(document, rule) if "kind" not in document else ():
            if leaf.selected or not is_credential(leaf.path):
                continue
            if is_secret_at(leaf.path, str(leaf.value)) and not names_a_secret(leaf.path, str(leaf.value)):
                message = "the file's rule is for Kubernetes objects, and leaves this value in clear"
                fix = f"decrypt the file, and encrypt it with --encrypted-regex .; {_ROTATE}"
                line = lines.of(leaf)
                yield finding(Code.CLEAR_SECRET, path, line, message, fix, key_path=leaf.path)
