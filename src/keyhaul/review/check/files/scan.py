"""The findings that come from files alone, with no render."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from keyhaul.build.committed import Committed
from keyhaul.errors import InputError, IntegrityError, KeyhaulError
from keyhaul.once import Once
from keyhaul.programs.threads import for_each
from keyhaul.review.check.files.clear_copies import copy_findings
from keyhaul.review.check.files.clear_secrets import generator_findings, passed_over_findings, secret_findings
from keyhaul.review.check.files.integrity import Earlier, damage_finding, integrity_findings
from keyhaul.review.check.files.private_keys import key_findings
from keyhaul.review.check.files.recipients import recipient_findings, wrong_recipients
from keyhaul.review.check.files.sops_rules import config_findings, governing
from keyhaul.review.check.files.unencrypted import unencrypted_findings
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import line_at
from keyhaul.secrets import git_crypt
from keyhaul.secrets.files import FILES_AT_ONCE, Files
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, Configs
from keyhaul.secrets.sops.embedded import holds_encoded
from keyhaul.source.snapshot import Kind, Snapshot, join

# Docs and programs quote ciphertext too, so only in these files is a broken piece of it damage.
_DATA_FILE = re.compile(r"\.(?:ya?ml|json|env|ini|enc|sops)$", re.IGNORECASE)
_CIPHERTEXT = re.compile(rb"""[:=-] ?["']?ENC\[AES256_GCM,data:[\w+/=]+,iv:""")
_OTHER_CIPHERTEXT = (git_crypt.MAGIC, b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED", b"$ANSIBLE_VAULT")


def file_findings(files: Files, recipients: Sequence[str], base: Snapshot | None) -> list[Finding]:
    """`recipients` are the cluster's keys, which must open every encrypted file."""
    survey = _Survey(files, base)
    found = list(survey.findings())
    if recipients:
        found += recipient_findings(files, recipients, [*survey.encrypted, *survey.with_embedded()])
    return sorted(dict.fromkeys(found), key=lambda each: (each.file, each.line, each.code))


class _Survey:
    def __init__(self, files: Files, base: Snapshot | None) -> None:
        self._files = files
        self._committed = Committed(files.snapshot)
        self._configs = Configs(files.snapshot)
        self._hidden = HiddenFiles(files.snapshot)
        self._earlier = Earlier(base) if base else None
        self._clear: dict[str, bytes] = {}
        self._sops: dict[str, SopsFile] = {}
        self._data_keys: Once[str, bytes | None] = Once()
        self.encrypted: list[str] = []

    def findings(self) -> Iterator[Finding]:
        yield from self._missing_hidden_files()
        for path in self._committed.paths:
            if posixpath.basename(path) == CONFIG_NAME:
                yield from config_findings(self._configs, path)
            if data := self._committed.content(path):
                yield from self._classify(path, data)
        self._fetch_slow_keys()
        for path, sops in self._sops.items():
            yield from self._sops_findings(path, sops)
        in_clear = {each.file: each for each in unencrypted_findings(self._configs, self._clear, self._sops)}
        for path, data in list(self._clear.items()):
            yield from key_findings(path, data)
            secrets = list(secret_findings(path, data))
            if unencrypted := in_clear.get(path):
                secrets = [unencrypted, *(each for each in secrets if each.code != Code.CLEAR_SECRET)]
                del self._clear[path]  # one finding says it
            yield from secrets
        for path, data in self._clear.items():
            yield from generator_findings(path, data, self._clear_content)

    def with_embedded(self) -> list[str]:
        """The clear files that may hold a SOPS file."""
        return [path for path, data in self._clear.items() if b"ENC[" in data or holds_encoded(data)]

    def _classify(self, path: str, data: bytes) -> Iterator[Finding]:
        """Notes the file as clear or encrypted, and reports one that is too damaged to be either."""
        name = self._clear_name(path) if is_pgp_message(data) else path
        is_wrapped = is_pgp_message(data) or data.startswith(_OTHER_CIPHERTEXT)
        is_revealed = not is_wrapped and path in self._hidden.lines and self._stored_path(path) != path
        if is_wrapped or (b"ENC[" in data and not is_revealed):
            try:
                if name != path:
                    self.encrypted.append(name)
                if sops := self._files.peek(name).sops:
                    self._sops[path] = sops
                    self.encrypted.append(name)
                    return
                if (
                    _DATA_FILE.search(path)
                    and b"lastmodified" not in data
                    and (cut := _CIPHERTEXT.search(data))
                ):
                    raise IntegrityError(
                        "the file has encrypted values but no sops metadata",
                        line=line_at(data, cut.start()),
                        hint="it looks cut short, or pasted together; restore it from Git",
                    )
            except (IntegrityError, InputError) as error:
                if is_wrapped or (_DATA_FILE.search(path) and _CIPHERTEXT.search(data)):
                    yield damage_finding(path, data, error)
                    yield from key_findings(path, data)
                    return
            except KeyhaulError:
                return  # no key is no finding
        is_covered = is_wrapped or (is_revealed and not self._committed.is_certain)
        if not is_covered and not self._committed.is_unlocked_git_crypt(path):
            self._clear[path] = data

    def _sops_findings(self, path: str, sops: SopsFile) -> Iterator[Finding]:
        data = self._committed.content(path)
        try:
            yield from integrity_findings(path, data, sops, self._data_key(path), self._earlier)
        except IntegrityError as error:
            yield damage_finding(path, data, error)
            return
        if not is_pgp_message(data) and not data.startswith(git_crypt.MAGIC):
            yield from key_findings(path, data)
            yield from passed_over_findings(path, data, sops)
            yield from copy_findings(path, data, sops, self._data_key(path))
        if (rule := governing(self._configs, path)) and (
            wrong := wrong_recipients(path, data, sops.metadata, *rule)
        ):
            yield wrong

    def _data_key(self, path: str) -> bytes | None:
        """Asked for once, so that a key service's refusal is not waited for twice."""

        def unwrap() -> bytes | None:
            metadata = self._sops[path].metadata
            try:
                return self._files.opener.keyring.data_key(metadata.groups, metadata.threshold)[0]
            except IntegrityError:
                raise
            except KeyhaulError:
                return None

        return self._data_keys.get(path, unwrap)

    def _fetch_slow_keys(self) -> None:
        """Side by side. age alone is so quick that threads would only cost time."""

        def fetch(path: str) -> None:
            with suppress(KeyhaulError):
                self._data_key(path)

        slow = []
        for path, sops in self._sops.items():
            with suppress(IntegrityError):
                if any(key.provider != "age" for group in sops.metadata.groups for key in group):
                    slow.append(path)
        if len(slow) > 1:
            for_each(slow, fetch, FILES_AT_ONCE)

    def _missing_hidden_files(self) -> Iterator[Finding]:
        committed = set(self._committed.paths)
        for path, line in self._hidden.lines.items():
            stored = self._stored_path(path)
            if stored == path or stored not in committed:
                message = f"git-secret lists {path}, but its hidden form is not in the repository"
                fix = "run `git secret hide` and commit the result, or `git secret remove` the file"
                yield finding(Code.MISSING_HIDDEN_FILE, self._hidden.mapping, line, message, fix)

    def _stored_path(self, path: str) -> str | None:
        is_there = self._files.snapshot.kind(posixpath.dirname(path)) is Kind.FOLDER
        return self._files.stored_path(path) if is_there else None

    def _clear_name(self, path: str) -> str:
        folder, name = posixpath.split(path)
        names = (join(folder, name[:length]) for length in range(len(name) - 1, 0, -1))
        return next((clear for clear in names if self._files.stored_path(clear) == path), path)

    def _clear_content(self, path: str) -> tuple[str, bytes] | None:
        with suppress(KeyhaulError):
            if (resolved := self._files.resolve(path)) in self._clear:
                return resolved, self._clear[resolved]
        return None
