"""Small sessions whose figures can be checked by hand."""

from tests.support import build_session_toml

EARLIER = {"name": "Earlier", "status": "spent", "epsilon": 2.4}
COUNTS = {"name": "Counts", "mechanism": "laplace", "epsilon": 0.35, "count": 4}
CLINIC = build_session_toml({"epsilon": 5}, EARLIER, COUNTS)
EMPTY = build_session_toml({"epsilon": 5, "delta": 1e-5})
