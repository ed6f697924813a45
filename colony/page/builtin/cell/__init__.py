"""The page of a cell, at `/?cell=PATH`."""

from colony.page.builtin.cell.view import read_page
from colony.page.builtin.cell.viewed_cell import CellQuery
from colony.page.extension import Extension, View

extension = Extension(views=[View("cell", CellQuery, read_page)])
