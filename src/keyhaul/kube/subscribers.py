"""Who wants to hear of which objects of one kind, and what a list or an event means for them.

A scope is a namespace, or the empty string for the whole cluster. No object is kept.
"""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from keyhaul.model import Object, ObjectId

OnChange = Callable[[ObjectId, Object | None], None]
Serves = Callable[[str], bool]
"""Whether a scope's subscribers hear from this watch or poll. Only one does, so calls keep their order."""


@dataclass(eq=False)
class Subscriber:
    """One id of one subscription."""

    id: ObjectId
    scope: str
    on_change: OnChange
    is_new: bool = True
    """No list of its scope has been tried, so there is nothing to compare the next one with."""
    is_blind: bool = False
    """Every list of its scope has failed so far, so the next one counts as a change."""
    is_closed: bool = False

    def tell(self, metadata: Object | None) -> None:
        if self.is_closed:
            return
        try:
            self.on_change(self.id, metadata)
        except Exception as error:  # its message may quote a secret, so only its place is reported
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename}:{frame.lineno}"
            message = f"{type(error).__name__} at {place}, after a change of {self.id}"
            asyncio.get_running_loop().call_exception_handler({"message": message})


@dataclass
class _Summary:
    """Enough to tell whether anything in a scope has changed, and it can be kept up from events alone."""

    members: int = 0
    newest: int = 0

    def note(self, metadata: Object, *, comes_or_goes: bool) -> None:
        version = str(metadata.get("resourceVersion"))
        if comes_or_goes:
            self.members ^= hash((metadata.get("uid"), metadata["name"]))
        if version.isdecimal():
            self.newest = max(self.newest, int(version))
        else:  # an extension server's versions need have no order
            self.members ^= hash((metadata["name"], version))

    def differs_from(self, earlier: "_Summary") -> bool:
        return self.members != earlier.members or self.newest > earlier.newest


class Subscribers:
    def __init__(self) -> None:
        self.by_scope: dict[str, dict[str, list[Subscriber]]] = {}
        """Then by name. A scope stays for a while after its last subscriber has left."""
        self._summaries: dict[str, _Summary] = defaultdict(_Summary)

    def add(self, subscriber: Subscriber) -> None:
        self.by_scope.setdefault(subscriber.scope, {}).setdefault(subscriber.id.name, []).append(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        subscriber.is_closed = True
        names = self.by_scope[subscriber.scope]
        names[subscriber.id.name].remove(subscriber)
        if not names[subscriber.id.name]:
            del names[subscriber.id.name]

    def of(self, scope: str, name: str) -> list[Subscriber]:
        """A copy, since a callback may subscribe or close."""
        return list(self.by_scope.get(scope, {}).get(name, ()))

    def served(self, serves: Serves) -> Iterator[Subscriber]:
        for scope, names in self.by_scope.items():
            if serves(scope):
                for subscribers in names.values():
                    yield from subscribers

    def tell_event(self, event_type: str, metadata: Object, serves: Serves) -> None:
        namespace = metadata.get("namespace", "")
        told = self.of(namespace, metadata["name"])
        for scope in filter(serves, {namespace, ""}):
            self._summaries[scope].note(metadata, comes_or_goes=event_type != "MODIFIED")
            told += self.of(scope, "")
        for subscriber in told:
            subscriber.tell(None if event_type == "DELETED" else metadata)

    def replace_summaries(self, summaries: dict[str, _Summary], serves: Serves) -> None:
        nameless = [each for scope in filter(serves, self.by_scope) for each in self.of(scope, "")]
        changed = [
            each
            for each in nameless
            if each.is_blind
            or (not each.is_new and summaries[each.scope].differs_from(self._summaries[each.scope]))
        ]
        for subscriber in nameless:
            subscriber.is_new = subscriber.is_blind = False
        for scope in list(filter(serves, self._summaries)):
            del self._summaries[scope]
        self._summaries.update({scope: summaries[scope] for scope in filter(serves, summaries)})
        for subscriber in changed:
            subscriber.tell(None)


class Listing:
    """One list, told to the subscribers as its pages arrive."""

    def __init__(self, subscribers: Subscribers, serves: Serves) -> None:
        self._subscribers, self._serves = subscribers, serves
        # Whoever subscribes later may have missed its page, and must not be told that its object has gone.
        self._unseen = {each for each in subscribers.served(serves) if each.id.name}
        self._summaries: dict[str, _Summary] = defaultdict(_Summary)

    def add(self, metadata: Object) -> None:
        namespace = metadata.get("namespace", "")
        for scope in {namespace, ""}:
            self._summaries[scope].note(metadata, comes_or_goes=True)
        if self._serves(namespace):
            for subscriber in self._subscribers.of(namespace, metadata["name"]):
                self._unseen.discard(subscriber)
                subscriber.tell(metadata)

    def finish(self) -> None:
        for subscriber in self._unseen:
            if self._serves(subscriber.scope):
                subscriber.tell(None)
        self._subscribers.replace_summaries(self._summaries, self._serves)
