"""Tools that read the files of one folder. Each file that is read comes with its age."""

import heapq
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from cells import host
from cells.agent.rot.file_history import date_file
from cells.alerts.redaction import redact
from cells.toolbox.cell import Toolbox, tool
from cells.toolbox.messages import ListTools, Outcome, ToolboxEntry
from colony import Context, handler

_MAX_FILE_BYTES = 16 << 20
_PAGE_CHARACTERS = 1000
_LISTED = 40


class FileTools(Toolbox):
    """Lets an agent read the files of one folder."""

    folder: str = ""
    """If empty, the cell offers no tools."""

    touches_host = True

    @handler
    async def list_tools(self, request: ListTools) -> list[ToolboxEntry]:
        return await super().list_tools(request) if self.folder else []

    @tool(read_only=True)
    async def read_file(self, path: str, ctx: Context[None], page: Annotated[int, Meta(ge=1)] = 1) -> Outcome:
        """Read a file."""
        return await host.read(self._read, path, page, ctx.now())

    @tool(read_only=True)
    async def list_files(self) -> str:
        """List the files."""
        return await host.read(self._list, ".")

    def _inside(self, name: str) -> Path:
        root = Path(self.folder).expanduser().resolve()
        path = (root / name).resolve()
        if not root.is_dir():
            raise ValueError(f"there is no folder {self.folder}")
        if not self.folder or not path.is_relative_to(root):
            raise ValueError(f"{name} lies outside your folder")
        if any(part.startswith(".") for part in path.relative_to(root).parts) or not path.exists():
            raise ValueError(f"there is no {name}")
        return path

    def _list(self, folder: str) -> str:
        shown = (path for path in self._inside(folder).iterdir() if not path.name.startswith("."))
        first = heapq.nsmallest(_LISTED + 1, shown)
        names = [path.name + "/" * path.is_dir() for path in first[:_LISTED]]
        return "\n".join([*names, *["(and more)"] * (len(first) > _LISTED)]) or "There are no files."

    def _read(self, name: str, page: int, now: float) -> Outcome:
        path = self._inside(name)
        if path.is_dir():
            return Outcome(self._list(name))
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"{name} is no regular file of at most {_MAX_FILE_BYTES >> 20} MiB")
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not text in UTF-8") from None
        pages = max(-(-len(text) // _PAGE_CHARACTERS), 1)
        if page > pages:
            raise ValueError(f"the last page of {name} is {pages}")
        # Whole lines are redacted before the page is cut, or a cut could hide a secret's label.
        start, end = (page - 1) * _PAGE_CHARACTERS, page * _PAGE_CHARACTERS
        first = max(text.rfind("\n", 0, start) + 1, start - 200)
        body = "\n".join(map(redact, text[first:end].splitlines()))
        place = f"(page {page} of {pages})\n" if pages > 1 else ""
        return Outcome(place + body, written=date_file(path, now)[0].changed)
