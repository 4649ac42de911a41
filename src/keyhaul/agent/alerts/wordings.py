"""What Flux would have said of an event, so that the patterns which Alerts have for its words still match."""

import re

from keyhaul.agent.alerts.news import Event

_HOST = re.compile(r"resolve host(?:name)?:? ([\w.-]+)|://(?:[^\s/@]+@)?([\w.-]+)")
_NO_NAME = re.compile(
    r"resolve host|does not resolve|Name or service not known|failure in name resolution|No address assoc"
)
_DIALS = {
    "i/o timeout": re.compile(
        r"timed out|no answer in time|timeout was reached|within [\d.]+ s", re.IGNORECASE
    ),
    "connect: network is unreachable": re.compile(r"Network is unreachable"),
    "connect: no route to host": re.compile(r"No route to host"),
    "connect: connection refused": re.compile(r"Connection refused|Could(?:n't| not) connect to server"),
}


def in_flux_words(event: Event) -> list[str]:
    """Only for a wait and for trouble with the network, which are what Alerts usually leave out."""
    if event.reason == "DependencyNotReady":
        return [f"{event.message} in 30s"]
    if not (event.is_error and event.is_of_fetching):
        return []
    text = event.message
    found = [f"error: dial tcp: {words}" for words, pattern in _DIALS.items() if pattern.search(text)]
    if _NO_NAME.search(text):
        found += [f"error: dial tcp: lookup {a or b}: no such host" for a, b in _HOST.findall(text)]
    return found
