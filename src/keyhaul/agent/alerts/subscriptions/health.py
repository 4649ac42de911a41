"""An Application's health. A sync does not wait for it, so it is read here, and only if a trigger asks."""

from weakref import WeakKeyDictionary

from keyhaul.errors import KeyhaulError
from keyhaul.health.argo import argo_judges
from keyhaul.kube.client import Client
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.live import read_live
from keyhaul.programs.threads import in_thread
from keyhaul.tree.tree import Tree

_BEST_FIRST = ("Healthy", "Suspended", "Progressing", "Missing", "Degraded", "Unknown")


class Healths:
    def __init__(self) -> None:
        self._discoveries: WeakKeyDictionary[Cluster, Discovery] = WeakKeyDictionary()

    async def of(self, client: Client, tree: Tree, name: str) -> str | None:
        """The worst of its objects. None while it has no build, and so no objects."""
        if name not in tree.graph.nodes or tree.graph.nodes[name].unit.errors:
            return None
        targets = [each for each in tree.by_unit.get(name, ()) if tree.is_applied(each)]
        judges = argo_judges(targets, "application", client.transport.scrub)
        judged = {each.id: judge for each in targets if (judge := judges(each.id))}
        if not judged:
            return "Healthy"
        discovery = self._discoveries.get(client.cluster)
        if not (discovery and all(discovery.versions(*each.type) for each in judged)):
            discovery = self._discoveries[client.cluster] = await discover(client)
        live = await read_live(client, discovery, judged, metadata_only=False)

        def worst() -> str:
            found = ["Healthy"]
            for object_id, judge in judged.items():
                if isinstance(body := live.get(object_id), KeyhaulError):
                    raise body
                if body is None:
                    found.append("Missing")
                elif state := judge(object_id, body):
                    found.append(state.health or ("Degraded" if state.final else "Progressing"))
            return max(found, key=_BEST_FIRST.index)

        return await in_thread(worst)
