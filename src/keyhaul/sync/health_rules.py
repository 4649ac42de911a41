"""Flux's healthCheckExprs: CEL expressions over an object's top-level fields."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from keyhaul.errors import InputError
from keyhaul.model import HealthRule, Object, ObjectId, dig
from keyhaul.sync.readiness import Unready

# Other failures can quote a live value, which no redactor knows.
_QUOTABLE = ("Key not found", "No value with name", "No matching overloads", "Iteration budget")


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
        result, said = _evaluate(program, live), f"the `{name}` expression of healthCheckExprs"
        if isinstance(result, str):
            return Unready(f"{said} {result}")
        if result:
            return None if name == "current" else Unready(f"{said} is true", final=name == "failed")
    return Unready("the `current` expression of healthCheckExprs is false")


def _evaluate(program: Any, live: Object) -> bool | str:
    """The verdict, or why there is none."""
    from cel_expr_python import cel

    try:
        result = program.eval(data=live)
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() != cel.Type.ERROR:
            return "gives neither true nor false"
        failure = str(result.value())
    except RuntimeError as error:
        failure = str(error)
    words = failure.partition(": ")[2]
    return (
        f"cannot be evaluated: {words if words.startswith(_QUOTABLE) else 'an operation on a value failed'}"
    )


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
    from cel_expr_python.ext import ext_encoders, ext_optional, ext_strings

    return cel.NewEnv(
        extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings(), ext_encoders.ExtEncoders()]
    )
