"""Privacy accounting: the composed privacy loss of releases, measured against a budget."""
