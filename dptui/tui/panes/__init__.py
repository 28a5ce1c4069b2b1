"""The panes that occupy the screen below the balance header."""
