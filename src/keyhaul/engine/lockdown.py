"""Remembers the repository's lockdown, so that it holds while the unit that declares it cannot be built."""

from keyhaul.build.lockdown import Lockdown
from keyhaul.build.rendered import Rendered
from keyhaul.engine.reader import ClusterReader


class RememberingReader(ClusterReader):
    last_lockdown: Lockdown | None = None

    def recorded_lockdown(self) -> Lockdown | None:
        return self.last_lockdown

    def remember(self, rendered: Rendered) -> None:
        self.last_lockdown = rendered.context.lockdown or self.last_lockdown
