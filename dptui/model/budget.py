"""The cap on the privacy loss of one privacy unit, and the accountant that enforces it."""

import datetime as dt
from fractions import Fraction
from typing import NamedTuple

from dptui.values.date_ranges import Calendar


class Budget(NamedTuple):
    epsilon: Fraction | None = None
    rho: Fraction | None = None
    delta: Fraction = Fraction(0)
    accounting: str = "basic"
    """The name of the accountant."""
    delta_reserve: Fraction = Fraction(0)
    order: Fraction | None = None
    per: str | None = None
    starts: dt.date | None = None
    timezone: str | None = None
    """The IANA zone that defines today's date. None means UTC."""

    @property
    def calendar(self) -> Calendar | None:
        """The periods to each of which the cap applies, or None if the budget does not renew."""
        return Calendar(self.per, self.starts or dt.date.min) if self.per else None

    @property
    def cap(self) -> Fraction:
        """The cap as ρ if `rho` is set, otherwise as ε."""
        return self.rho or self.epsilon or Fraction(0)

    @property
    def unreserved_delta(self) -> Fraction:
        """The δ at which ρ, μ or a fixed plan is converted to ε."""
        return self.delta - self.delta_reserve


MIN_ORDER, MAX_ORDER = Fraction(1001, 1000), Fraction(10**12)
CAP_KEYS = ("epsilon", "rho", "delta")
"""After the first spend, these change only with a recorded reason."""
LOCKED_KEYS = ("accounting", "delta_reserve", "order", "per", "starts")
"""The guarantee is valid only if these are set before the first spend."""
