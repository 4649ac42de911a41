"""1,000 age-encrypted Secrets from Git into an empty namespace, and the same again unchanged."""

import asyncio
import base64

from bench.fixtures import Cluster, clear_secrets, encrypted_secrets
from bench.timing import Comparison, Profile, Series, in_turn
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import SECRETS as SECRETS_RESOURCE
from keyhaul.kube.sandbox import sandbox
from tests.support.keys import AgeKey
from tests.support.repository import Repository
from tests.support.tools import call

SECRETS = 1000
LOOP = (
    'for file in "$0"/*.yaml; do sops decrypt "$file"; echo ---; done | kubectl "$@" apply --server-side -f -'
)


def measure(folder, rounds, size=1.0):
    count = round(SECRETS * size)
    key = AgeKey.generate(folder / "bench.agekey")
    clear = Repository(folder / "clear").write(clear_secrets(count))
    encrypted = encrypted_secrets(folder / "encrypted", key.recipient, count)

    def with_keyhaul(cluster):
        cluster.sync(encrypted.url, "--keys", key.file, env={"KEYHAUL_CACHE_DIR": folder / cluster.name})

    def with_kubectl(cluster):
        cluster.kubectl("apply", "--server-side", "-f", clear.path)

    def with_loop(cluster):
        target = ("--kubeconfig", cluster.kubeconfig, "-n", cluster.name)
        call("sh", "-c", LOOP, encrypted.path, *target, env={"SOPS_AGE_KEY_FILE": str(key.file)})

    def with_requests_alone(cluster):
        asyncio.run(_apply_each(cluster, count))

    names = {
        with_keyhaul: "keyhaul sync, encrypted, from Git",
        with_kubectl: "kubectl apply --server-side, in clear",
    }
    cold, again = ({apply: Series(name) for apply, name in names.items()} for _ in range(2))
    cold[with_loop] = Series("a loop of sops decrypt into one kubectl")
    cold[with_requests_alone] = Series("the same applies, from a running process")
    with sandbox() as box:
        with_kubectl(Cluster(box))  # warms the server and kubectl's discovery cache
        for number in range(rounds):
            for apply in in_turn(list(cold) if number == 0 else [*again, with_requests_alone], number):
                cluster = Cluster(box)
                with cold[apply].timed():
                    apply(cluster)
                assert len(cluster.names("secrets")) == count
                assert cluster.secret("s-7") == {"user": "user-7", "password": "password-7"}
                if apply in again:
                    with again[apply].timed():
                        apply(cluster)
        with_keyhaul(cluster := Cluster(box))
        profile = Profile("The same", cluster.sync_arguments(encrypted.url, "--keys", key.file), rounds)
    yield Comparison(f"Cold sync of {count:,} Secrets", cold[with_keyhaul], cold[with_kubectl], at_most=0.6)
    yield Comparison(
        "The same, beside the API server's own time", cold[with_keyhaul], cold[with_requests_alone]
    )
    yield Comparison("The same, beside decrypting with sops", cold[with_keyhaul], cold[with_loop])
    yield Comparison("The same sync again, unchanged", again[with_keyhaul], again[with_kubectl], at_most=0.4)
    yield profile


async def _apply_each(cluster, count):
    """The floor: no start-up, Git, decryption or inventory."""
    async with connect(load_config(cluster.kubeconfig)) as client:

        async def apply(number):
            texts = {"user": f"user-{number}", "password": f"password-{number}"}
            data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
            metadata = {"name": f"s-{number}", "namespace": cluster.name}
            await client.apply(
                SECRETS_RESOURCE, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
            )

        await for_each("applying", range(count), apply)
