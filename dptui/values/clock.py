"""The only reader of the system time. Everything else takes a `Clock` or a date as a parameter."""

import datetime as dt
import time
from typing import NamedTuple
lazy from zoneinfo import ZoneInfo, available_timezones

from dptui.values.fields import format_suggestion, parse_text


class Clock(NamedTuple):
    """A snapshot of the system clock."""

    now: dt.datetime
    """In UTC, to the second."""
    local_zone: dt.tzinfo = dt.UTC
    """The time zone of this machine."""

    def get_today(self, timezone: str | None) -> dt.date:
        """Return the date in the IANA zone `timezone`, or in UTC if that is None."""
        return self.now.astimezone(ZoneInfo(timezone) if timezone else dt.UTC).date()

    def get_possible_dates(self, timezone: str | None) -> list[dt.date]:
        """Return, in order, each date that a user may mean by "today".

        Without a `timezone`, that is the UTC date and the local date.
        """
        local_dates = () if timezone else (self.now.astimezone(self.local_zone).date(),)
        return sorted({self.get_today(timezone), *local_dates})


def read_clock() -> Clock:
    now = dt.datetime.fromtimestamp(int(time.time()), dt.UTC)
    return Clock(now, now.astimezone().tzinfo or dt.UTC)


def parse_timezone(value: object) -> str:
    """Return the IANA name that matches `value` case-insensitively, or raise ValueError."""
    name = parse_text(value)
    try:
        if name != "localtime":  # it differs between the machines that share a session
            return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        pass
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if zone := zones.get(name.lower().replace(" ", "_")):
        return zone
    suggestion = format_suggestion(name, zones.values()) or '; write it like "Europe/Berlin"'
    raise ValueError(f'"{name}" is not an IANA time zone{suggestion}')
