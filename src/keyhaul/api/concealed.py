"""Plaintext that works as ordinary data, but stays out of a log line or a traceback that shows it whole."""

from typing import Any


class Secrets(dict[str, Any]):
    """A dict whose repr and str show nothing of it. Nor do those of the dicts and lists inside."""

    def __repr__(self) -> str:
        # Not even the keys: git-crypt and git-secret encrypt those too.
        return f"<Secrets: {_counted(len(self), 'key')}>"

    def copy(self) -> "Secrets":
        return Secrets(self)

    def __or__(self, other: Any) -> Any:
        return Secrets({**self, **other}) if isinstance(other, dict) else NotImplemented

    def __ror__(self, other: Any) -> Any:
        return Secrets({**other, **self}) if isinstance(other, dict) else NotImplemented

    def reveal(self) -> dict[str, Any]:
        """A copy made of built-in dicts and lists, for printing and for libraries that take no subclass."""
        plain: dict[str, Any] = _rebuilt(self, dict, list)
        return plain


class SecretList(list[Any]):
    def __repr__(self) -> str:
        return f"<secret list: {_counted(len(self), 'item')}>"

    def copy(self) -> "SecretList":
        return SecretList(self)


class SecretBytes(bytes):
    def __repr__(self) -> str:
        return "<secret bytes>"

    __str__ = __repr__


def concealed(data: dict[str, Any]) -> Secrets:
    secrets: Secrets = _rebuilt(data, Secrets, SecretList)
    return secrets


def _rebuilt(value: Any, as_map: type[dict[str, Any]], as_list: type[list[Any]]) -> Any:
    if isinstance(value, dict):
        return as_map({key: _rebuilt(child, as_map, as_list) for key, child in value.items()})
    if isinstance(value, list):
        return as_list([_rebuilt(child, as_map, as_list) for child in value])
    return value


def _counted(count: int, what: str) -> str:
    return f"{count} {what}{'s' * (count != 1)}"
