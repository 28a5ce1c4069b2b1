"""Parsing TOML, and editing it in place with its comments and layout preserved."""
