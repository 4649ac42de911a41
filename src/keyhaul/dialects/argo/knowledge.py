"""What one render knows of Argo CD at present. It is light, since a tree without Argo CD loads it too."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from keyhaul.build.context import Context
from keyhaul.errors import KeyhaulError
from keyhaul.once import Fleeting

Question = tuple[Callable[..., Any], tuple[Hashable, ...]]
"""A method of the Installation, and its arguments."""


@dataclass(frozen=True, repr=False)
class Answer(Fleeting):
    value: Any = None
    error: KeyhaulError | None = field(default=None, compare=False)
    failure: str = ""

    @classmethod
    def to(cls, question: Question, installation: object) -> "Answer":
        try:
            return cls(question[0](installation, *question[1]))
        except KeyhaulError as error:
            return cls(error=error, failure=str(error))


class Knowledge:
    def __init__(self) -> None:
        self.installation: Callable[[], object] | None = None
        self.told: dict[Question, Answer] = {}
        """What the builds of this walk have asked."""

    @staticmethod
    def of(context: Context) -> "Knowledge":
        return context.once(Knowledge, Knowledge)


def answer(context: Context, method: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Answer | None:
    """For `Context.ask`. None outside a tree."""
    knowledge, question = Knowledge.of(context), (method, arguments)
    if knowledge.installation is None:
        return None
    told = knowledge.told
    return told.get(question) or told.setdefault(question, Answer.to(question, knowledge.installation()))
