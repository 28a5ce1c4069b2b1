"""The rows that an imported file adds to a session, and notes on how it was interpreted."""

from collections.abc import Mapping
from typing import NamedTuple

from dptui.model.release import Release
from dptui.values.errors import Problem
from dptui.values.fields import Field, parse_boolean

NEW_PART_FIELD = Field(
    "new_part",
    "New part",
    parse_boolean,
    "Accept a part that its partition does not have yet. It must hold different people.",
    choices=("true",),
)


class ImportNote(NamedTuple):
    """A note on a cell that was reinterpreted, or on a row that was skipped."""

    problem: Problem
    release: Release | None = None


class ImportBatch(NamedTuple):
    releases: tuple[Release, ...]
    frozen: tuple[Release, ...] = ()
    """The frozen plan that the releases were exported with."""
    import_notes: tuple[ImportNote, ...] = ()
    skipped_count: int = 0
    """The number of rows skipped because the ledger has their id and privacy parameters."""
    planned: Mapping[int, Release] = frozendict()
    """The planned row that each spend fulfils, by the spend's serial."""
    allows_duplicates: bool = False
    """Whether a spend that equals an existing one is known to be a separate release."""
    exported_serials: frozenset[int] = frozenset()
    """The serials of rows that `dptui export` wrote. Checks for new input skip them."""
