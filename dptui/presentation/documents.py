"""The formats in which a report is written."""

from collections.abc import Iterable

from dptui.presentation.blocks import Section
from dptui.presentation.html import format_html
from dptui.presentation.markdown import format_markdown
from dptui.values.errors import InputError

_FORMATTERS = {"markdown": format_markdown, "html": format_html}
REPORT_FORMATS = tuple(_FORMATTERS)


def format_document(title: str, sections: Iterable[Section], format: str) -> str:
    """Return `sections` as a document with the given `title`.

    Raises:
        InputError: `format` is not in `REPORT_FORMATS`.
    """
    if format not in _FORMATTERS:
        raise InputError.for_key("format", f'"{format}" is not one of {", ".join(REPORT_FORMATS)}')
    return _FORMATTERS[format](title, sections)
