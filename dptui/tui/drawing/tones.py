"""The mapping from tones (semantic style names) to the styles of a theme."""

from collections.abc import Mapping
from typing import NamedTuple

from rich.style import Style
from textual.color import Color

_BOLD = Style(bold=True)
_ANSI_STYLES = {
    "plain": Style(),
    "strong": _BOLD,
    "muted": Style(dim=True),
    "accent": Style(color="cyan"),
    "heading": Style(color="cyan", bold=True),
    "good": Style(color="green"),
    "warning": Style(color="yellow"),
    "bad": Style(color="red", bold=True),
    "cursor": Style(reverse=True, bold=True),
    "resting": _BOLD,
    "selected": Style(color="magenta", bold=True),
    "key": Style(color="cyan", bold=True),
    "tab": Style(reverse=True, bold=True),
    "frame": Style(dim=True),
    "focus": Style(color="cyan", bold=True),
}
_SHADES = {
    "solid": ("accent", "primary", 0.9),
    "light": ("good", "success", 0.7),
    "empty": ("muted", "foreground", 0.12),
    "over": ("bad", "error", 0.9),
}
"""For each bar or area shade: the ANSI fallback tone, the theme variable and the opacity."""
_SOLID_GLYPH_MAP = str.maketrans("█▒░▚", "▆▆▆▆")
"""Replaces the bar patterns with one solid glyph, where colour distinguishes the shades."""


class CellStyle(NamedTuple):
    style: Style
    glyph_map: Mapping[int, int] | None = None


def build_cell_styles(theme: Mapping[str, str]) -> dict[str, CellStyle]:
    """Return the style of each tone, and of its cursor-line variants, such as "good on cursor"."""
    cell_styles = _build_base_styles(theme)
    has_cursor_background = (
        cell_styles["cursor"].style.bgcolor is not None
    )  # false for reverse video
    return cell_styles | {
        f"{tone} on {line}": CellStyle(
            cell_styles[line].style + (style if has_cursor_background else None), glyph_map
        )
        for tone, (style, glyph_map) in cell_styles.items()
        for line in ("cursor", "resting")
    }


def _build_base_styles(theme: Mapping[str, str]) -> dict[str, CellStyle]:
    background = Color.parse(theme["background"])
    if background.ansi is not None:
        return {tone: CellStyle(style) for tone, style in _ANSI_STYLES.items()} | {
            f"{shade} {shape}": CellStyle(_ANSI_STYLES[tone])
            for shade, (tone, _, _) in _SHADES.items()
            for shape in ("bar", "edge", "cell")
        }

    def get_foreground(variable: str) -> Style:
        return Style(color=(background + Color.parse(theme[variable])).rich_color)

    def blend_foreground(variable: str, opacity: float) -> Style:
        return Style(color=background.blend(Color.parse(theme[variable]), opacity).rich_color)

    def blend_background(opacity: float) -> Style:
        return Style(bgcolor=blend_foreground("primary", opacity).color)

    styles = {
        "plain": Style(),
        "strong": _BOLD,
        "muted": blend_foreground("foreground", 0.62),
        "accent": get_foreground("text-primary"),
        "heading": get_foreground("text-primary") + _BOLD,
        "good": get_foreground("text-success"),
        "warning": get_foreground("text-warning"),
        "bad": get_foreground("text-error") + _BOLD,
        "cursor": blend_background(0.24) + _BOLD,
        "resting": blend_background(0.12),
        "selected": get_foreground("text-accent") + _BOLD,
        "key": get_foreground("text-accent") + _BOLD,
        "tab": blend_background(0.3) + _BOLD,
        "frame": blend_foreground("foreground", 0.25),
        "focus": blend_foreground("primary", 1),
    }
    cell_styles = {tone: CellStyle(style) for tone, style in styles.items()}
    for shade, (_, variable, opacity) in _SHADES.items():
        style = blend_foreground(variable, opacity)
        cell_styles[f"{shade} bar"], cell_styles[f"{shade} edge"] = (
            CellStyle(style, _SOLID_GLYPH_MAP),
            CellStyle(style),
        )
        cell_styles[f"{shade} cell"] = CellStyle(style + Style(bgcolor=style.color))  # avoids gaps
    return cell_styles
