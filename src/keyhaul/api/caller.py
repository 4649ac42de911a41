"""All that differs between a program and the command line, as the caller of a function."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from keyhaul import activity
from keyhaul.api.concealed import concealed
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.memo import forget_everything
from keyhaul.programs.crew import own_crew
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener

if TYPE_CHECKING:
    from keyhaul.source.snapshot import Snapshot
    from keyhaul.state.report import ClusterName

T = TypeVar("T")


class Caller:
    """A program. The process is its own, so it is asked nothing, told nothing and left with nothing."""

    def call(self, work: Callable[[], T]) -> T:
        try:
            with own_crew():
                return work()
        except Exception as error:
            failure = _bare(as_reportable(error))
        finally:
            forget_everything()
            activity.forget_public()
        # Raised out here, it has neither the first error as its context nor the frames that held plaintext.
        raise failure

    def opener(
        self, keys: Sequence[Path], ignore_mac: bool, *, may_prompt: bool = True
    ) -> AbstractContextManager[Opener]:
        return _silent_opener(keys, ignore_mac)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        from keyhaul.api.own_loop import run_in_own_loop

        return run_in_own_loop(work)

    def shield(self, data: dict[str, Any]) -> dict[str, Any]:
        """For an object whose secrets were asked for."""
        return concealed(data)

    def note_cluster(self, cluster: "ClusterName") -> None:
        """Before a sync sends it anything."""

    def note_source(self, snapshot: "Snapshot") -> None:
        """Before it is checked."""


@contextmanager
def _silent_opener(keys: Sequence[Path], ignore_mac: bool) -> Iterator[Opener]:
    with Keyring(keys) as keyring:
        yield Opener(keyring, ignore_mac)


def _bare(error: KeyhaulError) -> KeyhaulError:
    """Only what may be shown. An error can also carry a program's unscrubbed words."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == KeyhaulError.__module__)
    bare: KeyhaulError = kind(
        error.message,
        file=error.file,
        line=error.line,
        subject=error.subject,
        key_path=error.key_path,
        details=error.details,
        hint=error.hint,
    )
    bare.code, bare.temporary = error.code, error.temporary
    return bare
