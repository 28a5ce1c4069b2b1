"""A scroll indicator in a panel's bottom border."""

from textual.widget import Widget

from dptui.tui.widgets.panel import Panel

_OVERFLOW_LABELS = {
    (False, True): "↓ more below",
    (True, False): "↑ more above",
    (True, True): "↑↓ more above and below",
}


def attach_overflow_indicator(panel: Panel, view: Widget, keys: str = "") -> None:
    def update_indicator() -> None:
        above = view.scroll_offset.y
        below = view.virtual_size.height - above - view.container_size.height
        label = _OVERFLOW_LABELS.get((above > 0, below > 0), "")
        panel.show_footer(label and f"{label}{f' ({keys})' * bool(keys)}", tone="accent")

    for attribute in ("virtual_size", "scroll_y"):
        panel.watch(view, attribute, update_indicator, init=False)
    panel.screen.screen_layout_refresh_signal.subscribe(view, lambda _: update_indicator())
