import pytest


@pytest.fixture
def forking():
    """These tests start the command anew, as a user does."""
