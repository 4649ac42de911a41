"""Scanning many images in a real registry, beside a loop of crane ls."""

from contextlib import closing

from bench.timing import Comparison, Series, in_turn
from keyhaul.images.model import ImageRepository, Policy, Rule
from keyhaul.images.scanning import Scanner
from keyhaul.programs.catalog import find
from tests.support.helm import registry
from tests.support.image_registry import Pusher
from tests.support.tools import call

IMAGES = 200
TAGS = 1000
TARGET = 0.2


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
