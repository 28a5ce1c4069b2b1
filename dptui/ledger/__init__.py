"""The operations that change a session, admission of spends, and integrity checks."""
