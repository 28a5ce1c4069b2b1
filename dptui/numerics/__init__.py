"""Closed forms and searches on floats. Rounding errors never understate privacy loss."""
