"""The warning for a δ that is too large for the number of records."""

from fractions import Fraction

from dptui.planning.calibrator.request import suggest_delta
from dptui.presentation.blocks import Note
from dptui.values.formatting import format_nearest, pluralize


def build_large_delta_warning(delta: Fraction, record_count: int | None) -> list[Note]:
    """Return one note if `delta` >= 1 / `record_count`, and otherwise none."""
    if not record_count or delta * record_count < 1:
        return []
    max_delta = format_nearest(suggest_delta(record_count))
    message = (
        f"δ is not below 1/n for {pluralize(record_count, 'record')}, which admits publishing a "
        f"whole record. Use {max_delta} or less."
    )
    return [Note(message, "bad")]
