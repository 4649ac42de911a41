import pytest

from tests.support.keys import AgeKey
from tests.support.sops import Sops


@pytest.fixture
def sops(tmp_path_factory):
    return Sops(tmp_path_factory.mktemp("sops"))


@pytest.fixture(scope="session")
def other_key(isolated, tmp_path_factory):
    return AgeKey.generate(tmp_path_factory.mktemp("age") / "other.agekey")
