"""The API's two kinds of response."""

import msgspec
from starlette.responses import Response

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def reply(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, HEADERS, "application/json")


def error_body(code: str, message: str) -> dict[str, object]:
    return {"error_code": code, "message": message.encode(errors="backslashreplace").decode()}
