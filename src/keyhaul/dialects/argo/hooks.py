"""Reads an object's wave and hook annotations, Argo CD's and Helm's."""

import re
from dataclasses import replace
from typing import Any

from keyhaul.errors import InputError
from keyhaul.model import Hook, Manifest, dig

_HOOK, _HELM_HOOK = "argocd.argoproj.io/hook", "helm.sh/hook"
_RUN = ("PreSync", "Sync", "PostSync", "SyncFail")
_NOT_RUN = ("Skip", "PreDelete", "PostDelete")
_HELM_PHASES = {
    **dict.fromkeys(("pre-install", "pre-upgrade"), "PreSync"),
    **dict.fromkeys(("post-install", "post-upgrade"), "PostSync"),
}
_ON_DELETION = {"PreDelete": "pre-delete", "PostDelete": "post-delete"}
_DELETIONS = {
    "before-hook-creation": "BeforeHookCreation",
    "hook-succeeded": "HookSucceeded",
    "hook-failed": "HookFailed",
}


def listed(manifest: Manifest, annotation: str) -> list[str]:
    text = dig(manifest.body, "metadata", "annotations", annotation)
    return [] if text is None else [each.strip() for each in str(text).split(",") if each.strip()]


def scheduled(manifest: Manifest) -> Manifest:
    own, helm = listed(manifest, _HOOK), listed(manifest, _HELM_HOOK)
    known = [each for each in own if each in _RUN + _NOT_RUN]
    named = known or [_HELM_PHASES.get(each, "") for each in helm]
    phases: Any = tuple(phase for phase in _RUN if phase in named)
    if phases:
        return replace(manifest, wave=wave_of(manifest), hook=Hook(phases, delete_when(manifest)))
    if own or (helm and helm != ["crd-install"]):
        when = "runs when its Application is removed" if delete_phases(manifest) else "a sync does not run"
        reason = f"a {', '.join(own or helm)} hook, which {when}"
        return replace(manifest, unsent=reason, is_placeholder=True)
    if not manifest.body["metadata"].get("name"):
        raise InputError(
            "only a hook can have generateName in place of a name",
            file=manifest.file,
            line=manifest.line,
            key_path=("metadata", "name"),
        )
    wave = wave_of(manifest)
    return replace(manifest, wave=wave) if wave else manifest


def delete_phases(manifest: Manifest) -> tuple[str, ...]:
    own, helm = listed(manifest, _HOOK), listed(manifest, _HELM_HOOK)
    phases = tuple(phase for phase, event in _ON_DELETION.items() if phase in own or event in helm)
    return () if "Skip" in own else phases


def wave_of(manifest: Manifest) -> int:
    """As in Argo CD, one that is not a number counts as absent."""
    for name in ("argocd.argoproj.io/sync-wave", "helm.sh/hook-weight"):
        text = str(dig(manifest.body, "metadata", "annotations", name))
        if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            return int(text)
    return 0


def delete_when(manifest: Manifest) -> Any:
    named = listed(manifest, f"{_HOOK}-delete-policy")
    named += [_DELETIONS.get(each, "") for each in listed(manifest, f"{_HELM_HOOK}-delete-policy")]
    return tuple(each for each in _DELETIONS.values() if each in named) or ("BeforeHookCreation",)
