"""What a ResourceSet stores of the secrets that it sums."""

import hashlib

from tests.support.cluster import actions
from tests.support.manifests import config_map, secret
from tests.support.resource_sets import OPERATOR, marked, resource_set
from tests.support.trees import folders, sync_tree


def test_a_checksum_of_a_secret_is_keyed_unless_the_operator_left_it(cluster, repo):
    reference = f"Secret/{cluster.name}/login"

    def unkeyed(word):
        return "sha256:" + hashlib.sha256(f"{reference}\0word\0{word}\0".encode()).hexdigest()

    def synced(word):
        maps = "".join(config_map(name, marked(checksumFrom=reference)) for name in ("new", "taken"))
        result = sync_tree(
            cluster, repo.write(folders(root=secret("login", word=word) + resource_set("set", maps)))
        )
        live = (cluster.get("configmaps", name)["metadata"]["annotations"] for name in ("new", "taken"))
        return [each[f"{OPERATOR}/checksum"] for each in live], set(actions(result).values())

    cluster.kubectl("apply", "-f", "-", stdin=config_map("taken", marked(checksum=unkeyed("one"))))
    first, _ = synced("one")
    assert first[0].startswith("hmac-sha256:")
    assert first[1] == unkeyed("one")
    assert synced("one") == (first, {"unchanged"})
    second, _ = synced("two")
    assert all(each.startswith("hmac-sha256:") for each in second)
    assert len({*first, *second}) == 4
