"""The server's warning about a field does not say in which object."""

import yaml

from tests.support.manifests import workload
from tests.support.trees import folders, sync_tree


def test_a_warning_about_a_field_names_each_object(cluster, repo):
    bodies = [yaml.safe_load(workload(name)) for name in ("one", "two")]
    for body in bodies:
        body["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A"}, {"name": "A"}]
    said = sync_tree(cluster, repo.write(folders(root=yaml.safe_dump_all(bodies)))).out
    for name in ("one", "two"):
        assert f"Deployment/{cluster.name}/{name}: spec.template.spec.containers[0].env[1]: hides" in said
