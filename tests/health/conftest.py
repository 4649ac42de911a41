"""These tests have an API server of their own, with the controllers that make Pods."""

import pytest

from tests.support.pods import sandbox_with_pods


@pytest.fixture(scope="package")
def api_server(isolated):
    with sandbox_with_pods() as box:
        yield box
