"""Judges an object by its health check from argocd-cm, and decides which of the check's words are shown."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from keyhaul.health.readiness import Unready
from keyhaul.model import SECRET, HealthScript, Manifest, Object, ObjectId
from keyhaul.redact import MASK

Scrub = Callable[[str, Collection[str]], str]
Purpose = Literal["wave", "hook", "application"]
"""Argo CD reads a health differently for each. An Application's is what rollouts and parents go by."""

_STATUSES = ("Progressing", "Suspended", "Missing", "Degraded", "Unknown")
_CHECK = "its health check in argocd-cm"
_WORD = re.compile(r"[^\W_]+")
_MASKS = re.compile(rf"{MASK}(?: {MASK})+")
_PLACE = re.compile(r"script:(\d{1,9}): ")
_LIBRARY = re.compile(r"global '(?:string|math)'|attempt to index .*a string value")
_LUAS_WORDS = """
    a argument arithmetic assertion at attempt bad boolean call close compare concatenate end eof expected
    failed field for function global got index invalid is length line local malformed method module name near
    nil no number of on overflow pattern perform stack string such symbol syntax table then there to two
    unexpected unfinished upvalue value values with
"""


@dataclass(frozen=True, repr=False, eq=False)
class ScriptJudge:
    """A call blocks."""

    script: HealthScript
    manifest: Manifest
    purpose: Purpose
    scrub: Scrub
    runaways: dict[HealthScript, Unready]
    """Shared by the objects of one wait, so that a script runs away only once."""

    def __call__(self, object_id: ObjectId, live: Object) -> Unready | None:
        from keyhaul.health.lua import run_script
        from keyhaul.health.lua_child import CPU_SECONDS, LUA_BYTES

        if runaway := self.runaways.get(self.script):
            return runaway
        whole = {"apiVersion": self.manifest.body["apiVersion"], "kind": object_id.kind} | live
        outcome, status, message = run_script(self.script, whole)
        if status == "Healthy" or (outcome == "silent" and self.purpose == "application"):
            return None
        broken = Unready("", final=True, health="Unknown")
        if outcome in ("endless", "greedy"):
            most = f"{CPU_SECONDS} s" if outcome == "endless" else f"{LUA_BYTES // 2**20} MiB of memory"
            self.runaways[self.script] = replace(broken, reason=f"{_CHECK} needs more than {most}")
            return self.runaways[self.script]
        if outcome == "invalid":
            return replace(broken, reason=f"{_CHECK} is not valid Lua{self._failure(message, object_id, {})}")
        # Many a script fails only until the controller has written a status, so these are not final.
        if outcome == "failed":
            return Unready(f"{_CHECK} failed{self._failure(message, object_id, live)}", health="Unknown")
        if outcome == "silent":
            return Unready(f"{_CHECK} gives no status")
        if status not in _STATUSES:
            wanted = f"a table whose message is text, and whose status is Healthy, {', '.join(_STATUSES)}"
            return Unready(f"{_CHECK} must return {' or '.join(wanted.rsplit(', ', 1))}", health="Unknown")
        said = f": {self._public(message, object_id, live)}" if message.strip() else ""
        is_final = status == "Degraded" or (status, self.purpose) == ("Unknown", "hook")
        return Unready(f"{_CHECK} says {status}{said}", is_final, status)

    def _failure(self, words: str, object_id: ObjectId, live: Object) -> str:
        place = _PLACE.match(words)
        line, words = (f" at line {place[1]}", words[place.end() :]) if place else ("", words)
        lacks_libraries = not self.script.has_libraries and _LIBRARY.search(words)
        hint = "; the libraries string and math need useOpenLibs" if lacks_libraries else ""
        return f"{line}: {self._public(words, object_id, live, _LUAS_WORDS) or 'no reason given'}{hint}"

    def _public(self, text: str, object_id: ObjectId, live: Object, more: str = "") -> str:
        """A script can make anything of a secret, so a word is shown only if a public text has it too."""
        sources = [self.script.text, *object_id]
        if not self.manifest.mask and object_id.type != SECRET:
            sources += [*_texts([self.manifest.body, live.get("status")]), *"0123456789"]
        known = set(_WORD.findall(f"{self.scrub(chr(10).join(sources), object_id)} {more}"))
        words = self.scrub(text, object_id).split()
        shown = (each if known.issuperset(_WORD.findall(each)) else MASK for each in words)
        return _MASKS.sub(MASK, " ".join(shown))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _texts(each)
    else:
        yield str(value).lower() if isinstance(value, bool) else str(value)
