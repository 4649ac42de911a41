from keyhaul.api.check import check
from keyhaul.api.concealed import Secrets
from keyhaul.api.diff import diff
from keyhaul.api.reading import decrypt, load
from keyhaul.api.render import Rendering, render
from keyhaul.api.sync import sync
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, NoKeyError
from keyhaul.problems import Problem
from keyhaul.review.check.findings import Finding
from keyhaul.review.check.formats import Verdict
from keyhaul.review.diff.result import Difference
from keyhaul.state.report import Report

__version__: str

__all__ = [
    "Difference",
    "Finding",
    "InputError",
    "IntegrityError",
    "KeyhaulError",
    "NoKeyError",
    "Problem",
    "Rendering",
    "Report",
    "Secrets",
    "Verdict",
    "__version__",
    "check",
    "decrypt",
    "diff",
    "load",
    "render",
    "sync",
]
