"""One sheet of a workbook as rows of cells."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from rvnn.data.limits import MAX_SHEET_CELLS, MAX_WORKBOOK, check_columns
from rvnn.data.names import Names, listed
from rvnn.files.tables.records import Record
from rvnn.messages import InputError

_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA = re.compile(rb'<c r="(\w+)"([^>]*)><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>')
_STYLED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*? s="(\d+)"')
BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}  # of ECMA-376, among those that change what a number means


@dataclass(frozen=True)
class _Survey:
    """What calamine does not tell of an xlsx sheet until it has made room for every cell up to the last."""

    n_filled: int
    corner: str  # the last column and the last row that hold anything
    extent: int  # the cells up to there
    uncomputed: str | None  # the first formula that was saved without its value
    xml: bytes
    formats: dict[bytes, str]  # by style: "%", or the zeros that a number is padded to

    def shown_otherwise(self) -> Iterator[tuple[int, int, str]]:
        """Yield the row and the column, from 0, and the format of each cell that has one of the `formats`."""
        for cell in _STYLED.finditer(self.xml) if self.formats else ():
            if cell[3] in self.formats:
                yield int(cell[2]) - 1, _column_number(cell[1]) - 1, self.formats[cell[3]]


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(reversed(letters)))


def _uncomputed(xml: bytes, *, recalculates: bool) -> str | None:
    """Return the first formula with no value. XlsxWriter stores 0 for each, in a workbook that `recalculates`."""
    formulas = _FORMULA.findall(xml) if b"<f" in xml else []
    if recalculates and formulas and all(value == b"0" for _, _, value in formulas):
        return formulas[0][0].decode()
    return next((cell.decode() for cell, kind, value in formulas if not value and b't="str"' not in kind), None)


def _formats(archive: zipfile.ZipFile) -> dict[bytes, str]:
    """Return the styles that show 0.4 as 40%, or 417 as 00417."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    own = {each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = [(BUILT_IN_FORMATS | own).get(each.get("numFmtId", ""), "") for each in styles.iterfind("{*}cellXfs/{*}xf")]
    bare = [re.sub(r'"[^"]*"|\\.', "", code) for code in codes]  # A quoted or escaped sign is only a letter.
    return {
        str(index).encode(): "%" if "%" in code else code
        for index, code in enumerate(bare)
        if "%" in code or re.fullmatch("00+", code)
    }


def _survey(xml: bytes, formats: dict[bytes, str], *, recalculates: bool) -> _Survey:
    n_filled, columns, last_row = 0, {b"A"}, b"0"
    for start in range(0, len(xml), 2**22):
        if cells := _CELL.findall(xml, start, start + 2**22 + 200):
            n_filled, last_row = n_filled + len(cells), max(last_row, cells[-1][1], key=int)
            columns.update(column for column, _ in cells)
    column = max(columns, key=lambda letters: (len(letters), letters))
    corner, extent = (column + last_row).decode(), _column_number(column) * int(last_row)
    return _Survey(
        n_filled, corner, extent, _uncomputed(xml, recalculates=recalculates), xml if formats else b"", formats
    )


def _surveys(path: Path) -> dict[str, _Survey]:
    """By sheet. Empty for a workbook that is no xlsx file."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_WORKBOOK:
            raise InputError(f"{path} unpacks to more than the limit, {MAX_WORKBOOK:,} bytes. Save it as CSV.")
        if "xl/workbook.xml" not in archive.namelist():
            return {}
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        parts = {link.attrib["Id"]: "xl/" + link.attrib["Target"].removeprefix("/xl/") for link in links}
        book, formats = ElementTree.fromstring(archive.read("xl/workbook.xml")), _formats(archive)
        recalculates = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
        return {
            sheet.attrib["name"]: _survey(archive.read(parts[link]), formats, recalculates=recalculates)
            for sheet in book.iterfind(".//{*}sheet")
            for key, link in sheet.attrib.items()
            if key.endswith("}id")
        }


def _as_shown(rows: list[list], survey: _Survey | None, merged: list) -> list[list]:
    """Give percentages their sign and padded numbers their zeros, and repeat a merged cell in each of its rows."""
    for row, column, imputers in survey.shown_otherwise() if survey else ():
        if row < len(rows) and column < len(rows[row]) and type(value := rows[row][column]) in (int, float):
            if imputers == "%":
                rows[row][column] = _as_text(float(f"{100 * value:.15g}")) + "%"
            elif value % 1 == 0:
                rows[row][column] = str(int(value)).zfill(len(imputers))
    for (top, column), (bottom, _) in merged:
        for cells in rows[top + 1 : bottom + 1]:
            if column < len(cells) and cells.count("") < len(cells):
                cells[column] = rows[top][column]
    return rows


@dataclass(frozen=True)
class Sheet:
    name: str
    others: list[str]  # the other visible sheets that hold anything
    rows: list[list]


@dataclass(frozen=True)
class SheetRecords:
    """Without a name, the visible sheet with the most filled cells."""

    path: Path
    given_sheet: str | None = None

    def _offered(self, book: CalamineWorkbook) -> list[str]:
        names = book.sheet_names
        if self.given_sheet is None:
            return [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible] or names
        by_place = {str(index): name for index, name in enumerate(names, 1)}
        if (name := Names(names).find(self.given_sheet) or by_place.get(self.given_sheet)) is None:
            raise InputError(f"{self.path} has no sheet {self.given_sheet!r}. Give --sheet one of {listed(names)}.")
        return [name]

    def _check(self, name: str, survey: _Survey) -> None:
        if survey.extent > MAX_SHEET_CELLS:
            raise InputError(
                f"Sheet {name!r} of {self.path} reaches to {survey.corner}, past the limit of {MAX_SHEET_CELLS:,} "
                "cells. If a stray cell lies that far out, delete it; otherwise save the sheet as CSV."
            )
        if survey.uncomputed:
            raise InputError(
                f"The formula in {survey.uncomputed} of sheet {name!r} in {self.path} was saved without its value. "
                "Open the workbook in a spreadsheet program, and save it again."
            )

    def _choose(self, book: CalamineWorkbook, surveys: dict[str, _Survey]) -> Sheet:
        def rows(name: str) -> list[list]:
            return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)

        def n_filled(name: str) -> int:
            return (name in surveys and surveys[name].n_filled) or sum(len(row) - row.count("") for row in rows(name))

        sizes = {name: n_filled(name) for name in self._offered(book)}
        best = max(sizes, key=sizes.__getitem__)
        if best in surveys:
            self._check(best, surveys[best])
        try:
            sheet = book.get_sheet_by_name(best, load_merged_cells=True)
            merged = sheet.merged_cell_ranges or []
        except MergedCellsNotSupported:  # in ODS
            sheet, merged = book.get_sheet_by_name(best, load_merged_cells=False), []
        shown = _as_shown(sheet.to_python(skip_empty_area=False), surveys.get(best), merged)
        return Sheet(best, [name for name, size in sizes.items() if size and name != best], shown)

    @cached_property
    def sheet(self) -> Sheet:
        try:
            surveys = _surveys(self.path)
            with self.path.open("rb") as file:
                return self._choose(CalamineWorkbook.from_filelike(file), surveys)
        except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
            raise InputError(f"{self.path} cannot be read as a workbook: {error}.") from None

    def __iter__(self) -> Iterator[Record]:
        for number, row in enumerate(self.sheet.rows, 1):
            check_columns(len(row))
            yield number, [_as_text(cell) for cell in row] if row.count("") < len(row) else row


def _as_text(cell: object) -> str:
    """Spell a workbook's number so that it has one reading: 1.234 could be a thousand, 1.2340 cannot."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
