"""One function for each use case, shared by the app, the commands and the API.

A service maps a session, a request and audit info to a result, and never accesses a file. The
caller commits the resulting session, or discards it for a preview or a dry run.
"""
