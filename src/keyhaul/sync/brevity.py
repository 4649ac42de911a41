"""Problems cut to size, for places that hold little."""

from msgspec.structs import replace

from keyhaul.sync.report import Problem

_DETAILS = 10


def shortened(text: str, most_bytes: int = 500) -> str:
    encoded = text.encode(errors="backslashreplace")
    return text if len(encoded) <= most_bytes else encoded[: most_bytes - 3].decode(errors="ignore") + "..."


def brief(problem: Problem) -> Problem:
    return replace(
        problem,
        message=shortened(problem.message),
        file=problem.file and shortened(problem.file),
        object=problem.object and shortened(problem.object),
        key_path=problem.key_path and shortened(problem.key_path),
        details=tuple(map(shortened, problem.details[:_DETAILS])),
        hint=problem.hint and shortened(problem.hint),
    )
