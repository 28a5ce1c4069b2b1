import datetime as dt
import time
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from dptui.values import clock

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


START_TIME = dt.datetime(2027, 1, 8, 12, tzinfo=dt.UTC)


@pytest.fixture(autouse=True, scope="session")
def start_clock():
    """Run dptui's clock from `START_TIME` in UTC, so that no result depends on today's date."""
    offset = START_TIME.timestamp() - time.time()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "time", SimpleNamespace(time=lambda: time.time() + offset))
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield


@pytest.fixture
def set_time(monkeypatch):
    """Return a function that sets dptui's clock to a UTC time, and the machine's time zone."""

    def set_clock(utc_time, local_zone="UTC"):
        now = dt.datetime.fromisoformat(utc_time).replace(tzinfo=dt.UTC)
        monkeypatch.setattr(clock, "time", SimpleNamespace(time=now.timestamp))
        monkeypatch.setenv("TZ", local_zone)
        time.tzset()

    yield set_clock
    monkeypatch.undo()
    time.tzset()
