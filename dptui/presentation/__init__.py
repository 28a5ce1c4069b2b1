"""Formatting of results, shared by the app, the commands and the report."""
