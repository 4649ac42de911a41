"""A source's own timeout."""

import pytest

from keyhaul.build.sources.spec import use_of
from keyhaul.once import Once
from keyhaul.source.remote import Remote
from keyhaul.source.sources import Sources


class Deadline(Remote[float]):
    def fetch(self, seconds, shared, last):
        return seconds


@pytest.mark.parametrize(("spec", "seconds"), [({}, 120), ({"timeout": "20s"}, 20), ({"timeout": "1h"}, 120)])
def test_it_may_only_shorten_the_operators(spec, seconds):
    sources = Sources(poll_seconds=60, fetch_seconds=120, on_news=lambda: None, on_schedule=lambda: None)
    assert sources.get(Deadline(), use_of("source", spec), Once()).value == seconds
