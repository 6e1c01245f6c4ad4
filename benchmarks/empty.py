"""The baseline for reviews, predicates and filters: npugate's stack, with a handler that only reads."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


async def handle(request: Request) -> Response:
    await request.body()
    return Response(b"{}", media_type="application/json")


if __name__ == "__main__":
    port, cert, key = [*sys.argv[1:], None, None][:3]
    uvicorn.run(
        Starlette(routes=[Route("/{any:path}", handle, methods=["GET", "POST"])]),
        host="127.0.0.1",
        port=int(port),
        ssl_certfile=cert,
        ssl_keyfile=key,
        loop="uvloop",
        http="httptools",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=1,  # Closing TLS would wait for an idle client.
    )
