"""Whether the programs that a repository needs are there, and start."""

import re
import time

from keyhaul.doctor.findings import Check, CheckStatus, failed, passed
from keyhaul.errors import KeyhaulError, SetupError
from keyhaul.problems import storable
from keyhaul.programs.catalog import find
from keyhaul.programs.process import run

_SECONDS = 10.0
_VERSION_ARGUMENTS = {
    "cosign": ("version",),
    "ssh": ("-V",),
    "kustomize": ("version",),
    "helm": ("version", "--short"),
}


def check_program(name: str, needed_for: str, if_broken: CheckStatus = CheckStatus.FAILED) -> Check:
    started = time.monotonic()
    try:
        path = find(name)
        finished = run([path, *_VERSION_ARGUMENTS.get(name, ("--version",))], seconds=_SECONDS)
        if finished.status != 0:
            raise SetupError(f"{path} exits with status {finished.status}", hint=f"install {name} again")
    except KeyhaulError as error:
        check = failed(name, error, time.monotonic() - started, if_broken)
    else:
        version = re.search(r"\d+\.\d+[\w.]*", (finished.stdout + finished.stderr).decode(errors="replace"))
        check = passed(name, f"{version[0]} at {path}" if version else path, time.monotonic() - started)
    check.detail = storable(f"{check.detail}, for {needed_for}")
    return check
