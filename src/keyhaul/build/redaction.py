"""Keeps the secret values of a Flux or Argo CD object's spec out of errors."""

import copy
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest
from keyhaul.redact import Redactor
from keyhaul.yamlio.objects import leaves


def redacted(error: KeyhaulError, declared_by: Manifest, redactor: Redactor) -> KeyhaulError:
    """Errors quote the paths and names of a spec, into which a secret may have been substituted."""
    fields = leaves(declared_by.body.get("spec"), ("spec",))
    secrets = [str(value) for path, value in fields if declared_by.mask.hides(path)]
    if not declared_by.mask.keys and not secrets:
        return error
    # An error names a path as it was resolved, which is not always as it was written.
    resolved = {posixpath.normpath(each).strip("/") for each in secrets if "/" in each and "\n" not in each}
    redactor.learn(lambda: resolved - {".", ".."})
    return scrubbed(error, redactor)


def scrubbed(error: KeyhaulError, redactor: Redactor) -> KeyhaulError:
    error = copy.copy(error)
    error.message = redactor.scrub(error.message)
    error.args, error.details = (error.message,), tuple(map(redactor.scrub, error.details))
    error.key_path = tuple(redactor.scrub(each) if isinstance(each, str) else each for each in error.key_path)
    error.file, error.subject, error.hint = (
        text and redactor.scrub(text) for text in (error.file, error.subject, error.hint)
    )
    return error


@contextmanager
def redacting(declared_by: Manifest | None, redactor: Redactor) -> Iterator[None]:
    try:
        yield
    except KeyhaulError as error:
        raise redacted(error, declared_by, redactor) if declared_by else error from None
