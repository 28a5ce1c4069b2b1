"""File input and output: the session file, its journal and its lock."""
