"""What a scalar becomes in Flux, which writes the object as YAML, substitutes, and reads it back.

Each scalar is read back alone, so no value can reach beyond its own field.
"""

import re
from typing import Any

from keyhaul.build.substitution.expansion import Expander, Expansion
from keyhaul.errors import InputError, LimitError
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

# How Go's yaml.v2 chooses a style. The quotes that the author wrote are gone by then.
_UNPRINTABLE = "[\0-\t\v-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe-\U0010ffff]"
_DOUBLE_QUOTED = re.compile(_UNPRINTABLE)
_SINGLE_QUOTED = re.compile(r"""\A(?:[ #,\[\]{}&*!|>'"%@`]|[-?] |---|\.\.\.)|:(?: |\Z)| #| \Z""")
_ESCAPED = re.compile(f'{_UNPRINTABLE}|["\\\\\n]')
_UNFIT_FOR_A_BLOCK = re.compile(r" \n| \Z")
_NOT_ONE_LINE = re.compile("[\r\n\x85\u2028\u2029\ud800-\udfff]")
_QUOTES = ("'", '"')


def as_string(template: str, expansion: Expansion, *, keeps_own_quotes: bool = False) -> str:
    """The text as it is, less the quotes that were put around it to make Flux leave it a string.

    With `keeps_own_quotes`, those that are part of a variable's value always stay.
    """
    text = expansion.text
    if "\n" in template:
        return text if _quote_of(template) else _chomped(template, text)
    is_wrapped = len(text) > 1 and text[0] in _QUOTES and text[-1] == text[0] and not _quote_of(template)
    if not is_wrapped:
        return text
    belongs_to_a_value = any(
        len(value) > 1 and (value.startswith(text[0]) or value.endswith(text[0])) and value not in text[1:-1]
        for value in expansion.values
    )
    shields_a_type = kubectl_dialect(inner := text[1:-1]) is not inner
    if belongs_to_a_value and (keeps_own_quotes or not shields_a_type):
        return text
    # An escape that the author wrote counts. What only looks like one, in a variable's value, does not.
    escape = "\\" if text[0] == '"' else "''"
    if escape in inner and not any(escape in value for value in expansion.values):
        read = _read_back(text, in_list=False, otherwise=inner)
        return read if isinstance(read, str) else inner
    return inner


def as_flux_reads(
    template: str, expansion: Expansion, expander: Expander, *, in_list: bool, otherwise: str
) -> Any:
    """`otherwise` is for where Flux would fail."""
    quote = _quote_of(template)
    if "\n" in template and quote != '"':
        return _chomped(template, expansion.text)
    try:
        written = expander.expand(_quoted(template, quote)).text if quote else expansion.text
    except LimitError:
        raise
    except InputError:
        return otherwise
    return _read_back(written, in_list=in_list, otherwise=otherwise)


def as_part_of(template: str, expansion: Expansion) -> str:
    """What Flux leaves of a secret inside a longer text, whose quotes may give its characters a meaning."""
    quote = _quote_of(template)
    if not quote or not expansion.has_secret_text:
        return expansion.text
    written = quote + expansion.text + quote
    read = _read_back(written, in_list=False, otherwise=expansion.text)
    return read if isinstance(read, str) else expansion.text


def _read_back(written: str, *, in_list: bool, otherwise: str) -> Any:
    if _NOT_ONE_LINE.search(written):
        return otherwise
    try:
        (tree,) = parse_yaml(f"- {written}\n" if in_list else f"key: {written}\n", kubectl_dialect)
        return to_object(tree)[0 if in_list else "key"]
    except LimitError as error:
        error.line = None
        raise
    except InputError:
        return otherwise


def _chomped(template: str, text: str) -> str:
    """A block loses the lines that became empty at its end, unless it ended in an empty line before."""
    if template.endswith("\n\n"):
        return text
    lines = text.rstrip("\n")
    return lines + "\n" if lines and template.endswith("\n") else lines


def _quote_of(template: str) -> str:
    if _DOUBLE_QUOTED.search(template):
        return '"'
    if "\n" in template:
        return '"' if _UNFIT_FOR_A_BLOCK.search(template) else ""
    return "'" if _SINGLE_QUOTED.search(template) else ""


def _quoted(template: str, quote: str) -> str:
    if quote == "'":
        return quote + template.replace("'", "''") + quote
    return quote + _ESCAPED.sub(lambda match: f"\\U{ord(match[0]):08X}", template) + quote
