"""Findings about .sops.yaml, and the rule that governs a file."""

import posixpath

from keyhaul.errors import InputError
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.secrets.sops.creation_rules import Configs, CreationRule


def config_findings(configs: Configs, path: str) -> list[Finding]:
    try:
        config = configs.nearest(posixpath.dirname(path))
        problems = [rule.problem for rule in config.rules if rule.problem] if config else []
    except InputError as error:
        problems = [error]
    return [
        finding(Code.BAD_RULE, path, problem.line, problem.message, problem.hint or "correct this line")
        for problem in problems
    ]


def governing(configs: Configs, path: str) -> tuple[CreationRule, str] | None:
    """The file's rule and where it is written. A broken one has its own finding."""
    try:
        config = configs.nearest(posixpath.dirname(path))
        rule = config.rule_for(path) if config else None
    except InputError:
        return None
    return (rule, f"{config.file}:{rule.line}") if config and rule else None
