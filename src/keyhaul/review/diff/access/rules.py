"""Compares two versions of a .sops.yaml, which says who is to read the files of the future."""

import posixpath
from collections.abc import Iterator, Set
from contextlib import suppress

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.review.diff.access.holdings import Commit
from keyhaul.review.diff.access.readers import Readers, differences
from keyhaul.review.diff.result import AccessChange
from keyhaul.review.paths import is_within
from keyhaul.secrets.sops.creation_rules import CreationRule


def rule_changes(
    base: Commit, head: Commit, file: str, used: Set[str], unread: list[KeyhaulError]
) -> Iterator[AccessChange]:
    """A rule is known by its path_regex. One that governs only files outside `used` is left out."""
    try:
        old, new = {}, _rules(head, file)
    except SourceError:
        return  # a sparse checkout leaves it out
    except KeyhaulError as error:
        unread.append(error.at(file))
        return
    with suppress(KeyhaulError):
        old = _rules(base, file)
    if [(name, _readers(each)) for name, each in old.items()] == [(k, _readers(v)) for k, v in new.items()]:
        return
    folder = posixpath.dirname(file)
    encrypted = [path for path in head.paths if is_within(path, folder) and head.may_hold(path)]
    governed = {path: (_governing(base, path), _governing(head, path)) for path in encrypted}
    own = {each for path, both in governed.items() if path in used for each in both}
    foreign = {each for both in governed.values() for each in both} - own
    for name, rule in (old | new).items():
        if (file, name) in foreign:
            continue
        if rule.problem and name in new:
            unread.append(rule.problem.at(file))
        else:
            yield from differences(_readers(old.get(name)), _readers(new.get(name)), file, _part(name))
    # Rules that stay as they are can still change places, and the first that matches wins.
    for was, now in sorted({both for path, both in governed.items() if path in used}):
        if was != now and was[0] == now[0] == file and now[1] in old and was[1] in old:
            yield from differences(_readers(old[was[1]]), _readers(old[now[1]]), file, _part(was[1]))


def _rules(commit: Commit, file: str) -> dict[str, CreationRule]:
    config = commit.configs.nearest(posixpath.dirname(file)) if commit.has(file) else None
    rules: dict[str, CreationRule] = {}
    for rule in config.rules if config and config.file == file else ():
        rules.setdefault(rule.path_regex, rule)
    return rules


def _governing(commit: Commit, path: str) -> tuple[str, str]:
    with suppress(KeyhaulError):
        config = commit.configs.nearest(posixpath.dirname(path))
        if config and (rule := config.rule_for(path)):
            return config.file, rule.path_regex
    return "", ""


def _readers(rule: CreationRule | None) -> Readers:
    return Readers.of_rule(rule) if rule else Readers()


def _part(path_regex: str) -> str:
    return f"the rule for {path_regex}" if path_regex else "the rule for all files"
