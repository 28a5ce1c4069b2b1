"""Immutable domain types: releases, history records, the budget, the dataset and the session."""
