from keyhaul.api.concealed import Secrets
from keyhaul.api.reading import decrypt, load
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, NoKeyError

__version__: str

__all__ = [
    "InputError",
    "IntegrityError",
    "KeyhaulError",
    "NoKeyError",
    "Secrets",
    "__version__",
    "decrypt",
    "load",
]
