"""Parsing, formatting and directed rounding of numbers, dates and input fields."""
