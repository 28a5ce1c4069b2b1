"""Input size limits, set well above realistic use.
docs/reference/session-file.md lists them too.
"""

MAX_RELEASES = 250_000
MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_NUMBER_LENGTH = 250
MAX_EXPONENT = 100
MAX_COUNT = 10**12
MAX_APPEARANCES = 10**6
MAX_TEXT_LENGTH = 10_000
MAX_PART_DEPTH = 16
MAX_DENOMINATOR_DIGITS = 2_000
MAX_DATED_STEPS = 250_000

TOO_MANY_RELEASES_MESSAGE = f"a session holds at most {MAX_RELEASES:,} releases"
