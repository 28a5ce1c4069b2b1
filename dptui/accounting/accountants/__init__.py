"""The four accountants: additive, PLD, optimal-order RDP and frozen plan."""
