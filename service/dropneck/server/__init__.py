"""HTTP: routes, wire formats, batching, the set of loaded models, and metrics.

A request passes `connection` → `gate` → `scheduler` → a reader in `wire` → `batching` → `served`.
"""
