"""Problems of a render that a caller needs to tell apart."""

from keyhaul.errors import InputError, SourceError


class NotHonouredError(InputError):
    """A warning: the field is valid, and has no effect."""

    code = "not-honoured"


class OfflineError(SourceError):
    pass


class GenerationOffError(InputError):
    """The repository has commands, and no leave to run them."""


class BuildError(InputError):
    """kustomize itself refused what was staged."""


class MissingObjectError(InputError):
    """An object that another one names is nowhere to be found."""


class NotAStringError(InputError):
    pass


class UnreadVariablesError(InputError):
    """A warning: variables stay as written, because only a cluster has their `sources`."""

    sources = ""


class AlteredValueError(InputError):
    """A value has two results, and the repository has chosen neither."""

    code = "altered-value"


class DroppedKeysError(InputError):
    """A merge of Secrets would lose keys that cannot be given back."""
