"""Resolves column headings to release keys."""

import re
import unicodedata
from functools import lru_cache

from dptui.model.release import RELEASE_FIELDS
from dptui.values.fields import normalize_key

ADJACENCY_COLUMN = "adjacency"
"""An export's column for the adjacency under which each spend was accounted. Not a release key."""
EXACT_COLUMN = "exact"
"""An export's column for the exact values of the numbers that a spreadsheet would round."""
DERIVED_COLUMNS = ("noise_to_apply", "noise_size", "margin_95")
"""An export's informational columns. They are computed from the others, and never imported."""
COLUMN_KEYS = (*RELEASE_FIELDS, ADJACENCY_COLUMN, EXACT_COLUMN, *DERIVED_COLUMNS)

_ALIASES = {
    "name": "release releases release_name title query_name",
    "note": "notes comment comments remark remarks description",
    "epsilon": "ε eps privacy_loss",
    "delta": "δ",
    "rho": "ρ",
    "mu": "μ",
    "sigma": "σ",
    "date": "due due_date release_date",
    "id": "release_id",
    "tags": "tag",
    "sampling_rate": "sample_rate",
}
_FORMER_LABELS = {
    "Slack δ": "delta",
    "Read ε at δ": "at_delta",
    "Noise, in words": "noise",
    "Out of records": "records",
    "Largest batch": "max_batch_size",
    "Cells per record": "cells",
    "Values per record": "contributions",
    "Answers together": "together",
    "Dataset's appearances": "dataset_appearances",
}
"""Field labels of earlier versions, which users' tables may have as headings."""
_KEY_BY_HEADING = {
    **{normalize_key(label): key for label, key in _FORMER_LABELS.items()},
    **{normalize_key(field.label): key for key, field in RELEASE_FIELDS.items()},
    **{alias: key for key, aliases in _ALIASES.items() for alias in aliases.split()},
    **{key: key for key in COLUMN_KEYS},
}
_FOOTNOTE_MARK = re.compile(r"[*†‡¹²³⁴:]+\Z")
_BRACKETED = re.compile(r"(.+?)_?[(\[](.+)[)\]]")
_FORMAT_HINT = re.compile(r"optional|required|each|per_(answer|query|release)|[ymd_/.]{6,10}")


def normalize_heading(heading: str) -> str:
    """Map variants like R's `noise.multiplier` and `Noise multiplier*` to `noise_multiplier`."""
    unmarked = _FOOTNOTE_MARK.sub("", heading[:200].strip()).replace(".", " ")
    return normalize_key(unicodedata.normalize("NFKC", unmarked))


@lru_cache(maxsize=4096)
def resolve_heading_key(heading: str) -> str | None:
    """Return the key that `heading` names, or None.

    Text in brackets must repeat the key, as in "Epsilon (ε)", or be a format hint. Any other text,
    as in "Epsilon (total)", may change the meaning.
    """
    normalized = normalize_heading(heading)
    if normalized not in _KEY_BY_HEADING and (match := _BRACKETED.fullmatch(normalized)):
        key = _KEY_BY_HEADING.get(match[1])
        is_redundant = _KEY_BY_HEADING.get(match[2]) == key or _FORMAT_HINT.fullmatch(match[2])
        return key if is_redundant else None
    return _KEY_BY_HEADING.get(normalized)


def format_column_letter(index: int) -> str:
    """Return the spreadsheet name of the zero-based column `index`, like "A" or "AB"."""
    quotient, remainder = divmod(index, 26)
    return (format_column_letter(quotient - 1) if quotient else "") + chr(ord("A") + remainder)
