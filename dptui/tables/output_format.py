"""Selects the file format of an export or a report."""

from collections.abc import Sequence
from pathlib import Path

from dptui.values.errors import InputError

_FORMAT_ALIASES = {"htm": "html", "md": "markdown"}
_RESERVED_SUFFIXES = ("doc", "docx", "ods", "pdf", "toml", "tsv", "xls", "xlsx")
"""Suffixes that other programs interpret, so a file in another format must not have one."""


def normalize_format_name(name: str) -> str:
    normalized = name.strip().lower()
    return _FORMAT_ALIASES.get(normalized, normalized)


def select_output_format(output: Path | None, requested: str | None, formats: Sequence[str]) -> str:
    """Return `requested`, else the format implied by the suffix of `output`, else `formats[0]`.

    Raises:
        InputError: `requested` is not in `formats`, or `output` has a reserved suffix that does not
            match the selected format.
    """
    implied = normalize_format_name(output.suffix[1:]) if output else ""
    selected = (
        normalize_format_name(requested)
        if requested
        else implied
        if implied in formats
        else formats[0]
    )
    if selected not in formats:
        raise InputError.for_key("format", f'"{requested}" is not one of {", ".join(formats)}')
    if implied in _RESERVED_SUFFIXES and implied != selected:
        format_text = selected if requested else " or ".join(formats)
        raise InputError.for_key("output", f"this writes {format_text}, not .{implied}")
    return selected
