"""Flux's healthCheckExprs: CEL expressions over an object's top-level fields."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from keyhaul.errors import InputError
from keyhaul.health.readiness import Unready
from keyhaul.model import HealthRule, Object, ObjectId, dig

_MISSING = re.compile(r'(?:Key not found in map :|No value with name) "([^"]*)"')
_QUOTABLE = ("No matching overloads", "Iteration budget")


def rule_for(object_id: ObjectId, rules: Sequence[HealthRule]) -> HealthRule | None:
    """A rule with no kind is for the rest of its group."""
    by_type = {(rule.group, rule.kind): rule for rule in rules}
    return by_type.get(object_id.type) or by_type.get((object_id.group, ""))


def unready_by_rule(rule: HealthRule, live: Object) -> Unready | None:
    """Raises InputError for an expression that is not CEL. One that fails on this object means "not yet"."""
    if not rule.current.strip():
        raise InputError("its entry in healthCheckExprs has no `current` expression")
    texts = {"inProgress": rule.in_progress, "failed": rule.failed, "current": rule.current}
    programs = {name: _compile(name, text) for name, text in texts.items() if text.strip()}
    generation, observed = dig(live, "metadata", "generation"), dig(live, "status", "observedGeneration")
    if isinstance(generation, int) and isinstance(observed, int) and generation != observed:
        return Unready("its controller has not seen this version yet")
    for name, program in programs.items():
        result, said = _evaluate(program, texts[name], live), f"the `{name}` expression of healthCheckExprs"
        if isinstance(result, str):
            return Unready(f"{said} {result}")
        if result:
            return None if name == "current" else Unready(f"{said} is true", final=name == "failed")
    return Unready("the `current` expression of healthCheckExprs is false")


def _evaluate(program: Any, text: str, live: Object) -> bool | str:
    """The verdict, or why there is none."""
    from cel_expr_python import cel  # type: ignore[import-untyped]

    try:
        result = program.eval(data=live)
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() != cel.Type.ERROR:
            return "gives neither true nor false"
        failure = str(result.value())
    except RuntimeError as error:
        failure = str(error)
    return f"cannot be evaluated: {_cause(failure.partition(': ')[2], text)}"


def _cause(words: str, expression: str) -> str:
    """The library's words can quote a live value, which no redactor knows."""
    if (missing := _MISSING.match(words)) and missing[1] in expression:
        return f'there is no field "{missing[1]}"'
    return words if words.startswith(_QUOTABLE) else "an operation on a value failed"


@lru_cache(maxsize=256)
def _compile(name: str, text: str) -> Any:
    try:
        return _environment().compile(text, disable_check=True)
    except RuntimeError as error:
        cause = (
            str(error).partition("\n")[0].removeprefix("INVALID_ARGUMENT: ").removeprefix("ERROR: <input>:")
        )
        raise InputError(
            f"the `{name}` expression of healthCheckExprs is not valid CEL", details=[cause]
        ) from None


@lru_cache(maxsize=1)
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_optional, ext_strings  # type: ignore[import-untyped]

    return cel.NewEnv(
        extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings(), ext_encoders.ExtEncoders()]
    )
