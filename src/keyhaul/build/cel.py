"""Evaluates a repository's CEL expressions, in bounded time and memory.

The library bounds only the number of iterations. An expression that can make a value larger than its input
therefore runs in a child process with limits of its own.
"""

import json
import re
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from keyhaul.errors import InputError, LimitError
from keyhaul.model import Object
from keyhaul.programs.process import python_command, run

_CPU_SECONDS = 5
_MEMORY_BYTES = 2**30
_DEADLINE_SECONDS = 60
_LONGEST_PLAIN = 1000
_INDEX_OR_CONSTANTS = re.compile(r"""\[(?:[\w.?]*|(?:[\s,]*(?:'[\w ./:-]*'|"[\w ./:-]*"))*\s*)\]""")
_MAY_GROW = re.compile(r"[+{[]|\b(?:replace|join|split|format|quote|encode|matches|sets)\b")
_MISSING = re.compile(r'(?:Key not found in map :|No value with name) "([^"]*)"')
_TEXT = "="
"""Marks a result that is text, and not the words of a failure."""
_QUOTABLE = ("No matching overloads", "Iteration budget")


class Expression(NamedTuple):
    text: str
    variables: tuple[str, ...] = ()
    """If it has any, it is type-checked, and may name no others."""
    gives_text: bool = False

    def check(self, name: str) -> None:
        """Raises InputError unless it is valid. `name` is what the error calls it."""
        if problem := _problem(self):
            raise InputError(f"{name} is not valid CEL", details=[problem])

    def evaluate(self, data: Object) -> bool | str:
        """The verdict, or words that complete "the expression". Raises LimitError."""
        return _evaluate(self, data) if _is_plain(self.text) else _in_child(self, data)

    def as_text(self, data: Object) -> str:
        """For one that `gives_text`. Raises InputError if it fails."""
        result = str(self.evaluate(data))
        if not result.startswith(_TEXT):
            raise InputError(f"the expression {result}")
        return result.removeprefix(_TEXT)


@lru_cache(maxsize=256)
def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_PLAIN and not _MAY_GROW.search(_INDEX_OR_CONSTANTS.sub("", text))


@lru_cache(maxsize=256)
def _problem(expression: Expression) -> str:
    return _compile_error(expression) if _is_plain(expression.text) else str(_in_child(expression, None))


def _in_child(expression: Expression, data: Object | None) -> bool | str:
    command = python_command("from keyhaul.build.cel import serve; serve()")
    question = json.dumps([*expression, data], default=str).encode()
    finished = run(command, seconds=_DEADLINE_SECONDS, stdin=question)
    if finished.status:
        raise LimitError(
            f"a CEL expression needs more than {_CPU_SECONDS} s or {_MEMORY_BYTES // 2**30} GiB of memory"
        )
    answer: bool | str = json.loads(finished.stdout)
    return answer


def serve() -> None:
    """The child process. With no data it only compiles."""
    import resource

    text, variables, gives_text, data = json.load(sys.stdin)
    expression = Expression(text, tuple(variables), gives_text)
    _environment(expression.variables)
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: _CPU_SECONDS, resource.RLIMIT_DATA: _MEMORY_BYTES}
    for kind, most in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    json.dump(_compile_error(expression) if data is None else _evaluate(expression, data), sys.stdout)


def _compile_error(expression: Expression) -> str:
    from cel_expr_python import cel  # type: ignore[import-untyped]

    try:
        program = _compile(expression)
    except (RuntimeError, TypeError) as error:
        words = str(error).partition("\n")[0]
        return words.removeprefix("INVALID_ARGUMENT: ").removeprefix("ERROR: <input>:")
    if expression.variables and not expression.gives_text and program.return_type() != cel.Type.BOOL:
        return "its type must be bool; to test a field, compare it with true"
    return ""


def _evaluate(expression: Expression, data: Object) -> bool | str:
    from cel_expr_python import cel

    try:
        result = _compile(expression).eval(data=data)
        if expression.gives_text and result.type() != cel.Type.ERROR:
            return f"{_TEXT}{result.value()}" if result.type() == cel.Type.STRING else "gives no string"
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() != cel.Type.ERROR:
            return "gives neither true nor false"
        failure = str(result.value())
    except RuntimeError as error:
        failure = str(error)
    return f"cannot be evaluated: {_cause(failure.partition(': ')[2], expression.text)}"


def _cause(words: str, text: str) -> str:
    """The library's words can quote a live value, which no redactor knows."""
    if (missing := _MISSING.match(words)) and missing[1] in text:
        return f'there is no field "{missing[1]}"'
    return words if words.startswith(_QUOTABLE) else "an operation on a value failed"


@lru_cache(maxsize=256)
def _compile(expression: Expression) -> Any:
    return _environment(expression.variables).compile(expression.text, disable_check=not expression.variables)


@lru_cache(maxsize=4)
def _environment(variables: tuple[str, ...]) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_optional, ext_strings  # type: ignore[import-untyped]

    lists = [cel.Type.List(cel.Type.DYN)] * 2
    sets = {
        "contains": lambda one, other: all(each in one for each in other),
        "intersects": lambda one, other: any(each in one for each in other),
        "equivalent": lambda one, other: all(each in one and each in other for each in (*one, *other)),
    }
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)),
        extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings(), ext_encoders.ExtEncoders()],
        functions=[
            cel.FunctionDecl(f"sets.{name}", [cel.Overload(f"sets_{name}", cel.Type.BOOL, lists, impl=test)])
            for name, test in sets.items()
        ],
    )
