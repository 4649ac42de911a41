"""Knows the health of every object, whether or not anything waits for it."""

from keyhaul.apply.view import ClusterView
from keyhaul.state.report import Report


class Monitor:
    def __init__(self, view: ClusterView, host: object) -> None:
        self._view, self._host = view, host

    def on_change(self) -> None:
        """A run has begun or ended, or waits for something else."""

    async def look(self) -> None:
        """At what is not known of the present versions."""

    def add_to(self, report: Report) -> None:
        """It has its units."""

    async def close(self) -> None:
        """What it knows can still be reported."""
