"""Modal dialogs, which cover the panes and leave the balance header visible."""
