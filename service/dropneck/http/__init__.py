"""The HTTP API. `app.create_app` makes it for any ASGI server, and `server.serve` is `dropneck serve`.

A request passes `connection` → `middleware` → `inference`, where `native` or `v2` reads it into a job for the
engine and writes the result. The other routes are FastAPI's, in `routes`.
"""
