"""Runs every check. One that fails does not stop the others."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.build.opening import open_source
from keyhaul.doctor.cluster import ClusterChoice, check_cluster
from keyhaul.doctor.findings import Check, CheckStatus, Diagnosis, KeyFinding, failed, passed
from keyhaul.doctor.keys import KeyTrials
from keyhaul.doctor.programs import check_program
from keyhaul.doctor.survey import Survey
from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.printable import short_revision
from keyhaul.problems import Problem, storable
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.pgp.gpg import gpg_program
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import is_artifact
from keyhaul.source.url import GitUrl, looks_like_url


@dataclass(frozen=True)
class SourceChoice:
    source: str
    ref: str | None
    paths: Sequence[str]
    git_seconds: float


def diagnose(source: SourceChoice, opener: Opener, cluster: ClusterChoice | None) -> Diagnosis:
    found = Diagnosis(checks=list(_git_programs(source)))
    started = time.monotonic()
    try:
        files = Files(open_source(source.source, source.ref, git_seconds=source.git_seconds), opener)
        with doing("looking for encrypted files"):
            survey = Survey(files, source.paths)
    except KeyhaulError as error:
        found.checks.append(failed("source", error, time.monotonic() - started))
    else:
        origin = files.snapshot.origin
        detail = origin.location + (f" at {short_revision(origin.revision)}" if origin.revision else "")
        found.checks.append(passed("source", detail, time.monotonic() - started))
        trials = KeyTrials(files, survey.paths)
        found.keys, found.unopened_files = trials.findings(), sorted(map(storable, trials.unopened))
        found.warnings = [Problem.of(each) for each in (*opener.keyring.warnings, *trials.warnings)]
        found.errors = [Problem.of(each) for each in (*survey.errors, *trials.errors)]
        found.checks += _gpg(found.keys)
        found.checks += [check_program(name, file) for name, file in survey.programs.items()]
    if cluster:
        found.checks.append(check_cluster(cluster))
    has_failure = any(check.status is CheckStatus.FAILED for check in found.checks)
    found.ok = not (has_failure or found.errors or found.unopened_files)
    return found


def _git_programs(choice: SourceChoice) -> Iterator[Check]:
    is_url = looks_like_url(choice.source) and not Path(choice.source).is_dir()
    if (is_url or choice.ref) and not is_artifact(choice.source):
        yield check_program("git", "the source")
    has_own_ssh = os.environ.get("GIT_SSH_COMMAND") or os.environ.get("GIT_SSH")
    with suppress(SourceError):  # opening the source reports it
        if is_url and GitUrl(choice.source).scheme == "ssh":
            yield check_program(
                "ssh", "the source", CheckStatus.NOT_NEEDED if has_own_ssh else CheckStatus.FAILED
            )


def _gpg(keys: list[KeyFinding]) -> Iterator[Check]:
    """Most OpenPGP key files work without it, so only trying them tells."""
    users = [key for key in keys if any(step.name == "gpg" for step in key.steps)]
    if users:
        is_needed = any(key.status is CheckStatus.FAILED for key in users)
        yield check_program(
            gpg_program(), "OpenPGP keys", CheckStatus.FAILED if is_needed else CheckStatus.NOT_NEEDED
        )
