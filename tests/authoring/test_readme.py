import os
import re
import sys
from pathlib import Path

from tests.support.tools import call

README = Path(__file__).parents[2] / "README.md"


def test_the_readme_leads_from_a_clear_secret_to_a_synced_one(repo, cluster):
    section = README.read_text().split("## From a clear Secret to a synced one\n")[1]
    commands = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    password = re.search(r"password=(\w+)", commands)[1]
    repo.commit()
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "KUBECONFIG": str(cluster.kubeconfig),
        "KEYHAUL_NAME": cluster.name,
        "KEYHAUL_NAMESPACE": cluster.name,
    }
    call("sh", "-ec", commands, cwd=repo.path, env=environment)
    assert cluster.secret("database") == {"password": password}
    assert "password: ENC[AES256_GCM," in repo.git("show", "HEAD:database.yaml")
    assert repo.git("status", "--porcelain") == ""
