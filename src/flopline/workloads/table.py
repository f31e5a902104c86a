"""Reads CSV and TSV files as spreadsheets save them and as people type them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from flopline.errors import BadInput

MAX_BYTES = 64 * 2**20
HEADER_WITHIN = 100  # The header must be within this many lines of the top.
TOTAL = re.compile(r"((grand |sub)?totals?|sum|average):?", re.IGNORECASE)
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    place: str  # This names the file and the line.
    cells: dict[str, str]  # This holds the requested columns that are not empty.
    delimiter: str

    def refuse(self, problem: str) -> BadInput:
        return BadInput(f"{self.place}: {problem}")

    def whole(self, column: str) -> int:
        text = self.cells[column].removeprefix("'").removeprefix("+")
        # With a semicolon between the cells, a comma is the decimal mark; a point may be either.
        grouping = r"[ \u00a0\u202f'\u2019_]" if self.delimiter == ";" else r"[ \u00a0\u202f'\u2019_,]"
        if re.fullmatch(r"[1-9]\d{0,2}([.,]000)", text) or (
            re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and not re.search(grouping, text)
        ):
            raise self.refuse(f"{column} is {text}, which may be a fraction or thousands; write it without a separator")
        if re.fullmatch(rf"\d{{1,3}}({grouping}\d{{3}})+(\.0+)?|\d{{1,3}}(\.\d{{3}}){{2,}}", text):
            return int(re.sub(r"\D", "", re.sub(r"\.0{1,2}$", "", text)))
        if plain := re.fullmatch(r"(\d{1,30})([.,]0*)?", text):
            return int(plain[1])
        # Scientific notation is accepted only if it spells out every digit. Otherwise the last digits are lost.
        if (short := re.fullmatch(r"(\d)[.,](\d{1,15})E\+?(\d\d?)", text.upper())) and int(short[3]) == len(short[2]):
            return int(short[1] + short[2])
        hint = (
            "; a spreadsheet may have rounded it, so format the column as whole numbers" if "E+" in text.upper() else ""
        )
        raise self.refuse(f"{column} should be a whole number, not '{text[:40]}'{hint}")

    def number(self, column: str) -> float:
        try:
            return float(self.cells[column].replace(",", ".") if self.delimiter == ";" else self.cells[column])
        except ValueError:
            raise self.refuse(f"{column} should be a number, not '{self.cells[column][:40]}'") from None


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Yield the rows below the first line that names the required columns, in any order and letter case."""
    if not path.is_file():
        raise BadInput(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        skipped, delimiter = _find_header(text, required, path)
        lines = islice(io.StringIO(text), skipped, None)
        yield from _rows(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), path, skipped, required, optional
        )
    except csv.Error as error:
        raise BadInput(f"{path} is not a table: {error}") from None


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip("#").strip().lower() for cell in cells]


def _find_header(text: str, required: Sequence[str], path: Path) -> tuple[int, str]:
    nearest: set[str] = set()
    for number, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN)):
        for delimiter in DELIMITERS:
            found = set(required) & set(
                _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            )
            if len(found) == len(required):
                return number, delimiter
            nearest = max(nearest, found, key=len)
    if "\0" in text:
        raise BadInput(f"{path} is not text in UTF-8; save it as 'CSV UTF-8'")
    missing = ", ".join(name for name in required if name not in nearest)
    raise BadInput(f"{path}: no line names the columns {', '.join(required)}; missing: {missing}")


def _rows(reader: Any, path: Path, skipped: int, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    header = _names(next(reader))
    for name in (*required, *optional):
        if header.count(name) > 1:
            raise BadInput(f"{path}, line {skipped + 1}: two columns are named {name}")
    for given in reader:
        cells = [cell.strip() for cell in given]
        wanted = {
            name: cell for name, cell in zip(header, cells, strict=False) if cell and name in (*required, *optional)
        }
        row = Row(f"{path}, line {skipped + reader.line_num}", wanted, reader.dialect.delimiter)
        is_comment = (
            bool(cells) and cells[0].startswith("#") and not all(wanted.get(n, "")[:1].isdigit() for n in required)
        )
        if not any(cells) or is_comment or _names(cells) == header:
            continue
        if any(cells[len(header) :]):
            raise row.refuse("it has more cells than the header; is a separator used inside a number or a name?")
        if TOTAL.fullmatch(cells[0]):
            raise row.refuse(f"'{cells[0]}' looks like a row of totals; delete it, or give it another name")
        for name in required:
            if name not in wanted:
                raise row.refuse(f"{name} is empty")
        for name, cell in wanted.items():
            if "\ufffd" in cell:
                raise row.refuse(f"{name} is not text in UTF-8; save the file as 'CSV UTF-8'")
        yield row
