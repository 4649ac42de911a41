"""Reads the repository from here, and tries on it the keys that the agent will have."""

from collections.abc import Callable, Sequence

from keyhaul.doctor.keys import KeyTrials
from keyhaul.doctor.survey import Survey
from keyhaul.errors import InputError, KeyhaulError, NoKeyError, SetupError
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import LOCAL_PROVIDERS, Unwrapped, WrappedKey
from keyhaul.secrets.opener import Opener
from keyhaul.source.login import Login
from keyhaul.source.open import open_source
from keyhaul.source.url import GitUrl

_SECONDS = 30
_FILES_SHOWN = 5


class _AgentsKeyring(Keyring):
    """None of the user's own keys count. Only the pod can tell whether a key service lets it in."""

    looks_around = False

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool] = lambda: True) -> Unwrapped:
        return super().unwrap(key, wanted) if key.provider in LOCAL_PROVIDERS else Unwrapped(b"", "the pod")


def try_repository(
    url: GitUrl,
    ref: str | None,
    paths: Sequence[str],
    login: Login,
    keys: Sequence[KeyFile],
    *,
    adds_keys: bool,
) -> list[KeyhaulError]:
    """Returns warnings: the pod may reach what this machine cannot, and a unit may have keys of its own.

    New keys are refused if nothing would open, since a key that has reached a cluster cannot be taken back.
    """
    with _AgentsKeyring() as keyring:
        keyring.files = list(keys)
        try:
            files = Files(open_source(str(url), ref, git_seconds=_SECONDS, login=login), Opener(keyring))
            missing = [path for path in paths if files.kind(files.resolve(path)) is None]
            present = [path for path in paths or ["."] if path not in missing]
            trials = KeyTrials(files, Survey(files, present).paths if present else ())
        except KeyhaulError as error:
            return [
                SetupError(
                    "the repository cannot be read from here, so its paths and the keys are not checked",
                    details=[str(error), *error.details],
                    hint="if the same goes for the agent, its log will say so",
                )
            ]
    doubts: list[KeyhaulError] = [
        InputError("the repository has no such folder yet", file=path, hint="check --path and --ref")
        for path in missing
    ]
    if not (shut := sorted(trials.unopened)):
        return doubts
    findings = trials.findings()
    encrypted = {file for key in findings for file in key.files}
    details = [
        *(f"file\t{path}" for path in shut[:_FILES_SHOWN]),
        *(f"for\t{key.provider} {key.key}" for key in findings if key.reason and set(key.files) & set(shut)),
    ]
    if adds_keys and encrypted <= set(shut):
        raise NoKeyError(
            "these keys open none of the repository's encrypted files",
            details=details,
            hint="pass the right key with --keys, or re-key and push first; --no-check installs it even so",
        )
    message = f"the agent's keys do not open {len(shut)} of {len(encrypted)} encrypted files"
    hint = "unless their units have keys of their own, add one with --keys, or re-key them"
    return [*doubts, NoKeyError(message, details=details, hint=hint)]
