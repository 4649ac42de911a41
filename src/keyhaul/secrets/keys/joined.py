"""The operator's keys together with those of one Secret, for one pass."""

from collections.abc import Callable, Iterable, Mapping

from keyhaul.secrets.keys.keyfiles import KeyKind
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import LOCAL_PROVIDERS, KeyLockedError, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.untrusted import harmless_keys

_PROVIDERS = {KeyKind.AGE: "age", KeyKind.PGP: "pgp"}


class JoinedKeyring(Keyring):
    """It has a cache of its own, so what the Secret opened stays shut to units without that Secret."""

    def __init__(self, operators: Keyring, name: str, entries: Mapping[str, bytes]) -> None:
        super().__init__(ask=operators._ask)
        self.files, self.refusal = operators.files, operators.refusal
        self.tries_keys = not operators.refusal
        self._operators = operators
        self._secrets = Keyring(attempt_seconds=operators._attempt_seconds)
        self._secrets.files, self._refusals = harmless_keys(name, entries)
        self._secrets.looks_around = False  # what lies there is the operator's, and may be withheld
        self._secrets._warnings = operators._warnings
        self._providers = {
            _PROVIDERS[file.kind] if file.kind else file.credential_for for file in self._secrets.files
        }
        with operators._lock:
            operators._cleanup.enter_context(self)
            operators._cleanup.enter_context(self._secrets)

    def may_have_in_sync(self, provider: str) -> bool:
        is_service = provider in self._providers and provider not in LOCAL_PROVIDERS  # it may be out of reach
        return is_service or self._operators.may_have_in_sync(provider)

    def public_age_keys(self) -> list[str]:
        own = self._secrets.public_age_keys() if "age" in self._providers else []
        return list(dict.fromkeys([*own, *self._operators.public_age_keys()]))

    def public_pgp_keys(self, *, asks_gpg: bool) -> list[str]:
        own = self._secrets.public_pgp_keys(asks_gpg=asks_gpg) if "pgp" in self._providers else []
        return list(dict.fromkeys([*own, *self._operators.public_pgp_keys(asks_gpg=asks_gpg)]))

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool] = lambda: True) -> Unwrapped:
        return self._either(
            key.provider,
            lambda: self._secrets.unwrap(key, wanted),
            lambda: self._operators.unwrap(key, wanted),
        )

    def unwrap_ahead(self, keys: Iterable[WrappedKey]) -> None:
        (self._secrets if "age" in self._providers else self._operators).unwrap_ahead(keys)

    def _unlock(self, key: WrappedKey) -> Unwrapped:
        return self._operators._unlock(key)

    def _decrypt_pgp(self, message: bytes) -> Unwrapped:
        return self._either(
            "pgp", lambda: self._secrets._decrypt_pgp(message), lambda: self._operators._decrypt_pgp(message)
        )

    def _either(
        self, provider: str, secrets: Callable[[], Unwrapped], operators: Callable[[], Unwrapped]
    ) -> Unwrapped:
        miss = self._refusals.get(provider)
        if provider in self._providers:
            try:
                return secrets()
            except KeyMissError as own:
                miss = miss or own
        try:
            return operators()
        except KeyLockedError:
            raise
        except KeyMissError as other:
            if miss and self.refusal:
                miss = KeyMissError(
                    f"{miss.reason}; {other.reason}", other.hint, miss.cause, miss.retry_after
                )
            raise miss or other from None
