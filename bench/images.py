"""Scanning many images in a real registry, beside a loop of crane ls."""

from contextlib import closing

from bench.fixtures import Cluster, running_agent
from bench.timing import Comparison, Figure, Series, in_turn
from keyhaul.images.model import ImageRepository, Policy, Rule
from keyhaul.images.scanning import Scanner
from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.catalog import find
from tests.support.flux_images import image_automation, image_policy, image_repository, marker
from tests.support.helm import registry
from tests.support.image_registry import Pusher
from tests.support.images import image_registry, writable_origin
from tests.support.keys import AgeKey
from tests.support.manifests import config_map
from tests.support.repository import Repository
from tests.support.tools import call

IMAGES = 200
TAGS = 1000
TARGET = 0.2
IDLE_SCANS = 10
COUNTING = """
from keyhaul.images.scanning import Scanner
from keyhaul.secrets.sops.decrypt import Decrypting

def counted(method, word):
    return lambda *arguments: (print(word + "\\n", end="", flush=True), method(*arguments))[1]

Scanner._list = counted(Scanner._list, "scan")
Decrypting._open = counted(Decrypting._open, "decryption")
"""


def measure(folder, rounds):
    tags = [f"1.{number // 10}.{number % 10}" for number in range(TAGS)]
    with registry(folder) as host:
        with closing(Pusher(host)) as pusher:
            for number in range(IMAGES):
                pusher.image(f"app-{number}", *tags)
        repositories = [ImageRepository(f"{host}/app-{number}", str(number)) for number in range(IMAGES)]
        ours, peer, crane = Series("keyhaul's scan"), Series("crane ls, in a loop"), find("crane")
        choosing = Series("keyhaul's scan, and a choice by semver")

        def scan():
            with choosing.timed():
                with ours.timed():
                    (scanner := Scanner(60)).scan(repositories)
                choices = [scanner.choose(Policy("", each, Rule("semver", "1.x"))) for each in repositories]
            assert {(each.image.tag, each.passed_over[0].number) for each in choices} == {
                (tags[-1], TAGS - 1)
            }

        def loop():
            with peer.timed():
                lists = [call(crane, "ls", each.name) for each in repositories]
            assert {len(each.split()) for each in lists} == {TAGS}

        for number in range(rounds):
            for contestant in in_turn([scan, loop], number):
                contestant()
    yield Comparison(f"Scanning {IMAGES} images of {TAGS:,} tags each", ours, peer, TARGET)
    yield Comparison("The same, with the first choice for each", choosing, peer)
    yield from _at_rest(folder)


def _at_rest(folder):
    """An agent whose one image has its tag in a SOPS file, and is scanned every second."""
    key, repo = AgeKey.generate(folder / "bench.agekey"), Repository(folder / "repo")
    with image_registry(folder) as images, writable_origin(folder) as origin, sandbox() as box:
        images.push("web", "1.0.0", "1.1.0")
        text = config_map("app", tag="1.0.0").replace("1.0.0", f"1.0.0 {marker('web:tag')}")
        objects = image_repository("web", images.name("web"), interval="1s", insecure=True)
        objects += image_policy("web") + image_automation(interval="1s")
        sealed = key.encrypt(text, "app.yaml", "--encrypted-regex=^data$")
        first, cluster = (
            origin.publish(repo.write({"images.yaml": objects, "app.yaml": sealed})),
            Cluster(box),
        )
        with running_agent(cluster, origin, "--keys", key.file, env=origin.env, prelude=COUNTING) as agent:

            def after_scans(number):
                wanted = agent.output.count("scan\n") + number
                agent.until(lambda: agent.output.count("scan\n") >= wanted)
                return agent.output.count("decryption\n")

            agent.synced(pushed := agent.until(lambda: origin.commits_since(first))[0])
            before = after_scans(2)
            assert before
            after = after_scans(IDLE_SCANS)
        yield Figure(
            f"Commits by {IDLE_SCANS} scans that find nothing new", len(origin.commits_since(pushed)), 0
        )
        yield Figure("Values that they decrypt", after - before, 0)
