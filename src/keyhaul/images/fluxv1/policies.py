"""Reads fluxd's annotations, and its flags that choose which images are scanned."""

import re

from keyhaul.images.fluxd_settings import FluxdImages
from keyhaul.images.fluxv1.workloads import Container, annotations_of
from keyhaul.images.model import Rule
from keyhaul.model import Manifest, dig

_PREFIXES = ("fluxcd.io/", "flux.weave.works/")
_ECR = re.compile(r"(\d+)\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?")


def says(manifest: Manifest, policy: str) -> bool:
    annotations = dig(manifest.body, "metadata", "annotations")
    return bool(annotations) and any(
        dig(annotations, prefix + policy) in ("true", True) for prefix in _PREFIXES
    )


def rule_for(manifest: Manifest, container: Container, flags: FluxdImages) -> Rule:
    annotations, name = annotations_of(manifest.body), container.name
    keys = (
        *(f"fluxcd.io/tag.{name}", f"filter.fluxcd.io/{name}", f"flux.weave.works/tag.{name}"),
        *(prefix + "tag_all" for prefix in _PREFIXES),
    )
    written = next((annotations[key] for key in keys if key in annotations), "*")
    kind, colon, text = written.partition(":")
    if not (colon and kind in ("glob", "semver", "regexp", "regex")):
        kind, text = "glob", written
    if kind == "semver":
        return Rule("semver", constraint=text, takes_short_versions=True)
    return Rule(
        "newest-build",
        pattern=f"^{_from_glob(text)}$" if kind == "glob" else text,
        exclusions=() if (kind, text) == ("glob", "latest") else ("(?i)^latest$",),
        prefers_first_name=True,
        needs_current=True,
        reads_time_labels=_matches(flags.dated_by_labels, canonical(container.image.name)),
    )


def why_unscanned(name: str, flags: FluxdImages) -> str:
    full = canonical(name)
    if _matches(flags.excluded, full):
        return "--registry-exclude-image matches it"
    if flags.included and not _matches(flags.included, full):
        return "--registry-include-image does not match it"
    if ecr := _ECR.fullmatch(host_of(name)):
        account, region = ecr.groups()
        if account in flags.ecr_excluded_accounts or account not in (flags.ecr_accounts or [account]):
            return "its account is left out by --registry-ecr-include-id or --registry-ecr-exclude-id"
        if region not in (flags.ecr_regions or [region]):
            return "its region is left out by --registry-ecr-region"
    return ""


def is_in_ecr(name: str) -> bool:
    return bool(_ECR.fullmatch(host_of(name)))


def host_of(name: str) -> str:
    return canonical(name).partition("/")[0]


def canonical(name: str) -> str:
    """What fluxd matches its globs against."""
    host, slash, path = name.partition("/")
    if not (slash and ("." in host or ":" in host or host == "localhost")):
        host, path = "docker.io", name
    if host in ("docker.io", "index.docker.io"):
        return f"index.docker.io/{path if '/' in path else f'library/{path}'}"
    return name


def _from_glob(glob: str) -> str:
    """Only * is special."""
    return ".*".join(map(re.escape, re.split(r"\*+", glob)))


def _matches(globs: tuple[str, ...], text: str) -> bool:
    return any(re.fullmatch(_from_glob(glob), text) for glob in globs)
