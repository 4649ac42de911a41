"""1,000 age-encrypted Secrets from Git into an empty namespace, and the same again unchanged."""

from concurrent.futures import ThreadPoolExecutor

from bench.timing import Comparison, Series, in_turn
from keyhaul.kube.sandbox import sandbox
from tests.support.cluster import Cluster
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import secret
from tests.support.repository import Repository
from tests.support.tools import call

SECRETS = 1000
LOOP = (
    'for file in "$0"/*.yaml; do sops decrypt "$file"; echo ---; done | kubectl "$@" apply --server-side -f -'
)


def clear_secrets(count):
    return {f"s-{n}.yaml": secret(f"s-{n}", user=f"user-{n}", password=f"password-{n}") for n in range(count)}


def encrypted_secrets(path, key, count):
    texts = clear_secrets(count)
    with ThreadPoolExecutor() as pool:
        ciphertexts = pool.map(lambda name: key.encrypt(texts[name], name, *SECRET_DATA), texts)
        repo = Repository(path).write(dict(zip(texts, ciphertexts, strict=True)))
    repo.commit()
    return repo


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    clear = Repository(folder / "clear").write(clear_secrets(SECRETS))
    encrypted = encrypted_secrets(folder / "encrypted", key, SECRETS)

    def with_keyhaul(cluster):
        cluster.sync(encrypted.url, "--keys", key.file, env={"KEYHAUL_CACHE_DIR": folder / cluster.name})

    def with_kubectl(cluster):
        cluster.kubectl("apply", "--server-side", "-f", clear.path)

    def with_loop(cluster):
        target = ("--kubeconfig", cluster.kubeconfig, "-n", cluster.name)
        call("sh", "-c", LOOP, encrypted.path, *target, env={"SOPS_AGE_KEY_FILE": str(key.file)})

    names = {
        with_keyhaul: "keyhaul sync, encrypted, from Git",
        with_kubectl: "kubectl apply --server-side, in clear",
    }
    cold, again = ({apply: Series(name) for apply, name in names.items()} for _ in range(2))
    cold[with_loop] = Series("a loop of sops decrypt into one kubectl")
    with sandbox() as box:
        with_kubectl(Cluster(box))  # warms the server and kubectl's discovery cache
        for number in range(rounds):
            for apply in in_turn(list(cold) if number == 0 else list(again), number):
                cluster = Cluster(box)
                with cold[apply].timed():
                    apply(cluster)
                assert len(cluster.names("secrets")) == SECRETS
                assert cluster.secret("s-7") == {"user": "user-7", "password": "password-7"}
                if apply in again:
                    with again[apply].timed():
                        apply(cluster)
    yield Comparison(f"Cold sync of {SECRETS:,} Secrets", cold[with_keyhaul], cold[with_kubectl], at_most=1)
    yield Comparison("The same, beside decrypting with sops", cold[with_keyhaul], cold[with_loop])
    yield Comparison("The same sync again, unchanged", again[with_keyhaul], again[with_kubectl])
