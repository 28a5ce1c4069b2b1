"""The user and the time of a ledger operation."""

import datetime as dt
import getpass
import os
import pwd
from dataclasses import dataclass

from dptui.values.clock import Clock, read_clock


@dataclass(frozen=True)
class AuditInfo:
    by: str
    """The stated user, which `--by` or LOGNAME can set to any name."""
    at: dt.datetime
    account: str | None = None
    """The OS account of the process, if it differs from `by`."""
    local_zone: dt.tzinfo = dt.UTC

    @classmethod
    def now(cls, by: str | None = None) -> AuditInfo:
        account = get_os_account()
        try:
            user = by or getpass.getuser()
        except OSError:
            user = account
        now, local_zone = read_clock()
        return cls(user, now, None if account == user else account, local_zone)

    @property
    def clock(self) -> Clock:
        return Clock(self.at, self.local_zone)

    def get_account_if_different(self, by: str | None) -> str | None:
        """Return the OS account to record beside the stated user `by`, or None if they match."""
        account = self.account or self.by
        return None if account == by else account


def get_os_account() -> str:
    """Return the name of the real user ID, which no environment variable changes."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user may have no name
        return f"uid {os.getuid()}"
