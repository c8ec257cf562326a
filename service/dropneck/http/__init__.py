"""The HTTP API. `app.create_app` makes it for any ASGI server, and `server.serve` is `dropneck serve`.

A server (`connection`, or `asgi` under any other) makes a `Request`, which `service` admits. In `inference`,
`native`, `v2` or `openai` reads its body into a job for the engine, and writes the result as a `Reply`.
The other routes are FastAPI's, in `routes`.
"""
