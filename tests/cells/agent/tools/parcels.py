"""An MCP server on the official SDK, for the tests and the benchmark."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("parcels", log_level="CRITICAL")
calls = 0


@server.tool()
def parcel_status(number: int) -> str:
    """Look up where a parcel is."""
    global calls
    calls += 1
    return f"Parcel {number} is in {os.environ.get('PARCEL_CITY', 'Oslo')}."


@server.tool()
def count_calls() -> int:
    """Say how many parcels this process has looked up."""
    return calls


@server.tool()
def break_down(hang: bool) -> str:
    """Hang or die."""
    time.sleep(600 * hang)
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
