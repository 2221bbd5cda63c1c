import pytest

from .sim import Sim


@pytest.fixture
def blank():
    return Sim()


@pytest.fixture
def sim(blank):
    blank.do("set_goal", objective="Ship it")
    return blank
