"""Keeps secrets from error trackers and debuggers, which show the variables of each frame in a traceback."""

from collections.abc import Callable
from functools import wraps
from traceback import clear_frames
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def clears_frames(function: Callable[P, T]) -> Callable[P, T]:
    """An argument can be a secret too: the login in a URL, a variable, or a key in place of its file."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            del arguments, keywords  # this frame still runs, so it cannot be cleared
            clear_frames(error.__traceback__)
            raise

    return call
