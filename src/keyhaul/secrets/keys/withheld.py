"""The operator's keys as a tenant's repository gets them: none, or those that Flux would have lent."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import LOCAL_PROVIDERS, KeyMissError, Unwrapped, WrappedKey


class Withholding(NamedTuple):
    namespace: str
    """The one to which the operator would have to grant the keys."""
    lends_age: bool = False
    lends_services: bool = False
    has_unseen_keys: bool = False
    """The tenant names a Secret with keys, which this render cannot read."""

    def lends(self, provider: str) -> bool:
        return (
            self.lends_services if provider not in LOCAL_PROVIDERS else provider == "age" and self.lends_age
        )


class WithheldKeyring(Keyring):
    """It has no key files and a cache of its own, so nothing that opened for another unit opens here."""

    tries_keys = False

    def __init__(self, operators: Keyring, withholding: Withholding) -> None:
        super().__init__(attempt_seconds=operators._attempt_seconds)
        self._operators, self._withholding = operators, withholding
        # A keyring that is joined to this one ends with the operator's pass.
        self._lock, self._cleanup, self._warnings = operators._lock, operators._cleanup, operators._warnings
        self.refusal = (
            "not tried: the operator's keys open nothing for a tenant's repository",
            "give the tenant a key of its own in a Kustomization's decryption.secretRef, "
            f"or grant it yours with --share-keys-with {withholding.namespace}",
        )

    def may_have_in_sync(self, provider: str) -> bool:
        return self._withholding.has_unseen_keys or self._withholding.lends(provider)

    def public_age_keys(self) -> list[str]:
        return self._operators.public_age_keys() if self._withholding.lends_age else []

    def public_pgp_keys(self, *, asks_gpg: bool) -> list[str]:
        return []

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool] = lambda: True) -> Unwrapped:
        if self._withholding.lends(key.provider):
            return self._operators.unwrap(key, wanted)
        raise self._miss()

    def unwrap_ahead(self, keys: Iterable[WrappedKey]) -> None:
        pass

    def _decrypt_pgp(self, message: bytes) -> Unwrapped:
        raise self._miss()

    def _miss(self) -> KeyMissError:
        assert self.refusal
        return KeyMissError(*self.refusal)
