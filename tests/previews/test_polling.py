"""The agent polls a provider when its schedule says so, and whenever it is asked to."""

from dataclasses import dataclass

from keyhaul.once import Once
from keyhaul.source.remote import Use
from keyhaul.source.sources import ScheduledRemote, Sources


@dataclass(frozen=True)
class _InAnHour(ScheduledRemote):
    def fetch(self, seconds, shared, last):
        return (last or 0) + 1

    def seconds_after(self, moment, interval):
        return 3600


def test_a_schedule_takes_the_place_of_the_interval():
    news = []
    sources = Sources(
        poll_seconds=60, fetch_seconds=60, on_news=lambda: news.append(1), on_schedule=list, clock=lambda: 0
    )
    sources.begin_render()
    assert sources.get(_InAnHour(), Use("provider", 10), Once()).value == 1
    sources.end_render()
    assert sources.due() == {"provider": 3600}
    sources.make_all_due()
    assert sources.due()["provider"] < 0
    sources.poll("provider")
    assert news
    assert sources.get(_InAnHour(), Use("provider", 10), Once()).value == 2
    assert sources.due() == {"provider": 3600}
