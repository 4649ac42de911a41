"""The agent's renders, and what one keeps for the next: keys, decrypted files and builds."""

import asyncio
import threading

from keyhaul.agent.settings import AgentSettings
from keyhaul.dialects.paths import Rendered
from keyhaul.memo import Memo
from keyhaul.programs.threads import in_thread
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.tenants import Cluster
from keyhaul.tree.whole import render_whole


class Renderer:
    def __init__(self, settings: AgentSettings, keyring: Keyring) -> None:
        self._settings, self._keyring = settings, keyring
        self._memo = Memo()
        self._rendering = threading.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def is_rendering(self) -> bool:
        """A thread cannot be cancelled, so a render may outlive its caller."""
        return self._rendering.locked()

    def forget(self) -> None:
        """The next render builds everything anew."""
        self._memo = Memo()

    async def render(self, snapshot: Snapshot, namespace: str, cluster: Cluster) -> Rendered:
        """The keyring and the memo serve one pass at a time."""

        def render() -> Rendered:
            with self._rendering:
                return self._render(snapshot, namespace, cluster)

        while self.is_rendering:
            await asyncio.sleep(0.1)
        self._expire()
        return await in_thread(render)

    def _expire(self) -> None:
        """Plaintext goes with the keys that opened it, even while no pass is made."""
        if self._keyring.expire():
            self.forget()
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(self._keyring.seconds_left, self._expire)

    def _render(self, snapshot: Snapshot, namespace: str, cluster: Cluster) -> Rendered:
        settings, key_files = self._settings, self._keyring.files
        self._keyring.new_pass()
        if self._keyring.files != key_files:  # a key that was taken away must stop working
            self.forget()
        self._memo.new_pass()
        return render_whole(
            snapshot,
            Opener(self._keyring, settings.ignore_mac, self._memo),
            settings.paths,
            settings.render,
            follows=settings.follows,
            namespace=namespace,
            cluster=cluster,
        )
