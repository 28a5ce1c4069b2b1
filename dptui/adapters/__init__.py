"""Adapters for other differential-privacy libraries. Each module is imported on first use."""
