"""An address that was sent to a colleague goes on working."""

from msgspec.structs import replace

from tests.history.test_rules import entry
from tests.support.serving import served


def test_the_address_of_a_folded_entry_leads_to_the_one_that_has_it():
    with served() as agent:
        agent.history = [
            replace(entry("a", "input", message="the-variables-changed"), former_ids=("folded",))
        ]
        assert "the-variables-changed" in agent.get("/?entry=folded").text
        assert "the-variables-changed" not in agent.get("/?entry=other").text
