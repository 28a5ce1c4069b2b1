"""The built-in themes. Each uses distinct hues for spent, planned, warning and over budget."""

from textual.theme import Theme

DARK_THEME = Theme(
    name="dptui-dark",
    primary="#6aa1ff",
    secondary="#b294f0",
    accent="#b294f0",
    success="#4fd1a5",
    warning="#f0bd62",
    error="#ff6b81",
    foreground="#d9e0ee",
    background="#11141d",
    surface="#1b2030",
    panel="#242b3f",
)
LIGHT_THEME = Theme(
    name="dptui-light",
    primary="#2f6fe0",
    secondary="#8250df",
    accent="#8250df",
    success="#12a077",
    warning="#c27c0e",
    error="#dc3553",
    foreground="#1d2433",
    background="#fbfbfd",
    surface="#eceff6",
    panel="#dfe4ef",
    dark=False,
)
