"""50 HelmReleases with encrypted values, beside a loop of sops and helm that also waits for each."""

from bench.fixtures import Cluster
from bench.timing import Comparison, Series, in_turn
from keyhaul.kube.sandbox import sandbox
from tests.support.helm import VALUES_ONLY, chart_files, installed, release
from tests.support.keys import AgeKey
from tests.support.kustomize import under
from tests.support.repository import Repository
from tests.support.tools import call

RELEASES = 50
LOOP = """for file in values/*.yaml; do
  sops decrypt "$file" | helm "$@" upgrade --install "$(basename "$file" .yaml)" ./chart -f - --wait || exit
done"""


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    repo = Repository(folder / "repo").write(under("chart", chart_files()))
    for number in range(RELEASES):
        name, password = f"app-{number}", f"password-{number}"
        text = release(name, values={"password": password})
        repo.write({f"releases/{name}.yaml": key.encrypt(text, "release.yaml", *VALUES_ONLY)})
        repo.write({f"values/{name}.yaml": key.encrypt(f"password: {password}")})
    repo.commit()

    def with_keyhaul(cluster):
        cluster.sync(repo.url, "--path", "releases", "--keys", key.file)

    def with_loop(cluster):
        target = ("--kubeconfig", cluster.kubeconfig, "-n", cluster.name)
        call("sh", "-c", LOOP, "sh", *target, cwd=repo.path, env={"SOPS_AGE_KEY_FILE": str(key.file)})

    names = {with_keyhaul: "keyhaul sync", with_loop: "a loop of sops and helm upgrade --install"}
    cold, again = ({deploy: Series(name) for deploy, name in names.items()} for _ in range(2))
    with sandbox() as box:
        for number in range(min(rounds, 3)):
            for deploy in in_turn(list(names), number):
                cluster = Cluster(box)
                for series in (cold, again):
                    with series[deploy].timed():
                        deploy(cluster)
                assert len(installed(cluster)) == RELEASES
                assert cluster.secret("app-7")["password"] == "password-7"
    yield Comparison(f"Installing {RELEASES} releases", cold[with_keyhaul], cold[with_loop], at_most=1 / 1.3)
    yield Comparison("The same again, unchanged", again[with_keyhaul], again[with_loop], at_most=0.1)
