"""A scalar with its variables as they were stored, and as Flux reads it back."""

import re
from typing import Any

from keyhaul.build.choices import Readings, Result
from keyhaul.build.substitution.expansion import Expander, Expansion
from keyhaul.build.substitution.fields import Field
from keyhaul.build.substitution.retyping import as_flux_reads, as_string
from keyhaul.yamlio.objects import scalar_text
from keyhaul.yamlio.scalars import go_prints_in_full

_NULL = ("null", "Null", "NULL", "~")
_FLOW = re.compile(r"\s*[\[{]")
_QUOTED = re.compile(r"""(["']).*\1""")


def readings(
    template: str, joined: Expansion, expander: Expander, field: Field, *, in_list: bool
) -> Readings:
    """`joined` is the expansion that Flux makes, in which no variable has line breaks."""
    whole = expander.expand(template, keeps_lines=True) if joined.lost_lines else joined
    is_secret = joined.has_secret_text
    stored = as_string(template, whole, keeps_own_quotes=is_secret)
    if field is Field.STRING or field is Field.BASE64:
        altered = as_string(template, joined)
        if field is Field.BASE64 and joined.lost_lines:
            stored = as_string(template, joined, keeps_own_quotes=is_secret)
        if is_secret and altered == stored:
            # The API server refuses any other type here, so Flux has delivered none.
            read = as_flux_reads(template, joined, expander, in_list=in_list, otherwise=stored)
            altered = read or "" if isinstance(read, str | None) else stored
    else:
        altered = as_flux_reads(template, joined, expander, in_list=in_list, otherwise=joined.text)
        if (field is Field.TYPED and not isinstance(altered, str)) or survives(altered, stored, field):
            return Readings(altered, altered, None)
    return Readings(stored, altered, None if is_secret else meant(template, joined, stored, altered, field))


def survives(value: Any, text: str, field: Field) -> bool:
    if value is None:
        return text == ""
    if isinstance(value, dict | list) or scalar_text(value) != text:
        return False
    return field is not Field.CHART_VALUE or go_prints_in_full(value)


def meant(template: str, joined: Expansion, stored: str, altered: Any, field: Field) -> Result | None:
    """For a public value. None where text in place of the other result could turn its meaning round."""
    is_default = not any(joined.values)
    if isinstance(altered, dict | list):
        return Result.ALTERED if is_default or _FLOW.match(stored) else None
    if isinstance(altered, bool) or (altered is None and stored.strip() in _NULL):
        return Result.ALTERED if is_default else None
    if isinstance(altered, int) and str(altered) == stored:
        return Result.ALTERED  # it reaches the chart as an integer
    if isinstance(altered, str) and field is not Field.STRING:
        if stored.startswith("!!str "):
            return Result.ALTERED
        if _QUOTED.fullmatch(stored):
            return None if re.fullmatch(r"\w[-\w./@]*", altered) else Result.ALTERED
    return None if joined.lost_lines and "\n" in template else Result.STORED
