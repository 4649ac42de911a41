"""Flux's healthCheckExprs: CEL expressions over an object's top-level fields."""

from collections.abc import Sequence

from keyhaul.build.cel import Expression
from keyhaul.errors import InputError
from keyhaul.health.readiness import Unready
from keyhaul.model import HealthRule, Object, ObjectId, dig


def rule_for(object_id: ObjectId, rules: Sequence[HealthRule]) -> HealthRule | None:
    """A rule with no kind is for the rest of its group."""
    by_type = {(rule.group, rule.kind): rule for rule in rules}
    return by_type.get(object_id.type) or by_type.get((object_id.group, ""))


def unready_by_rule(rule: HealthRule, live: Object) -> Unready | None:
    """Raises InputError for an expression that is not CEL. One that fails on this object means "not yet"."""
    if not rule.current.strip():
        raise InputError("its entry in healthCheckExprs has no `current` expression")
    texts = {"inProgress": rule.in_progress, "failed": rule.failed, "current": rule.current}
    programs = {name: Expression(text) for name, text in texts.items() if text.strip()}
    for name, program in programs.items():
        program.check(f"the `{name}` expression of healthCheckExprs")
    generation, observed = dig(live, "metadata", "generation"), dig(live, "status", "observedGeneration")
    if isinstance(generation, int) and isinstance(observed, int) and generation != observed:
        return Unready("its controller has not seen this version yet")
    for name, program in programs.items():
        result, said = program.evaluate(live), f"the `{name}` expression of healthCheckExprs"
        if isinstance(result, str):
            return Unready(f"{said} {result}")
        if result:
            return None if name == "current" else Unready(f"{said} is true", final=name == "failed")
    return Unready("the `current` expression of healthCheckExprs is false")
