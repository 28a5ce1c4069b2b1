"""Exceptions and warnings whose messages are shown to the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

_EXCERPT_LENGTH = 400


class Problem(NamedTuple):
    """One validation error: the offending `key` (may be empty), `message` and location `place`."""

    key: str
    message: str
    place: str = ""

    def __str__(self) -> str:
        return ": ".join(
            _truncate_middle(part) for part in (self.place, self.key, self.message) if part
        )


def _truncate_middle(text: str) -> str:
    """Truncate the middle of `text`, which can echo megabytes of input before the remedy."""
    return (
        text
        if len(text) <= 2 * _EXCERPT_LENGTH
        else f"{text[:_EXCERPT_LENGTH]}…{text[-_EXCERPT_LENGTH:]}"
    )


class DptuiError(Exception):
    """Base class of dptui's errors. The message names the cause.

    Attributes:
        kind: A stable identifier of the error type, printed by `--json`.
        figures: The facts of the message in machine-readable form, also printed by `--json`.
    """

    kind = "error"

    def __init__(self, *args: object, **figures: Any) -> None:
        super().__init__(*args)
        self.figures = figures


class InputError(DptuiError):
    """Invalid input. `problems` lists every validation error that was found."""

    kind = "bad_input"
    _MAX_SHOWN_PROBLEMS = 50

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems, problems=problems)
        self.problems = problems

    @classmethod
    def for_key(cls, key: str, message: str) -> Self:
        return cls(Problem(key, message))

    def add_location(self, location: str) -> InputError:
        """Return a copy with `location` (a file, row or table) prefixed to each `Problem.place`."""
        return InputError(
            *(
                p._replace(place=f"{location}: {p.place}" if p.place else location)
                for p in self.problems
            )
        )

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[: self._MAX_SHOWN_PROBLEMS]]
        if len(self.problems) > self._MAX_SHOWN_PROBLEMS:
            lines.append(f"and {len(self.problems) - self._MAX_SHOWN_PROBLEMS} more problems")
        return "\n".join(lines)


class OverBudgetError(DptuiError):
    """A spend would exceed the budget or a limit."""

    kind = "over_budget"


class AlreadyRecordedError(DptuiError):
    """A spend with this id is already recorded, so new noise for it would be unaccounted for."""

    kind = "already_recorded"


class ConflictError(DptuiError):
    """Another writer has changed the data that an edit applies to."""

    kind = "conflict"


class SaveError(DptuiError):
    """Writing a file failed."""

    kind = "save_failed"


class JournalWarning(UserWarning):
    """The session file lacks a record that its journal contains."""


@contextmanager
def locate_errors(location: object) -> Iterator[None]:
    """Prefix `location` (a file, row or table) to any InputError raised in the context."""
    try:
        yield
    except InputError as error:
        raise error.add_location(str(location)) from None
