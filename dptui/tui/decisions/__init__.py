"""Dialogs that bulk-edit, fix, compare and approve a plan."""
