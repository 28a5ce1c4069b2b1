"""The Textual app: it handles input, calls the core packages and displays their results."""
