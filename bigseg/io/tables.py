"""Tables that people write, and tables for them to open."""

import csv
import io
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bigseg.errors import BigsegError

if TYPE_CHECKING:
    import pandas

_FORMULA = r"\s*[=+\-@\t\r]"
TABLE_FORMAT = 1


def read_text(path: str, what: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BigsegError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BigsegError(f"Cannot read the {what} {path}: {error.strerror}.") from None


def read_rows(path: str, what: str, needed: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    """Line numbers and cells by lower-case column name, for the rows below the first one that names all `needed`."""
    text = read_text(path, what)
    for delimiter in ",;\t":
        reader, header, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), None, []
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                if header and any(cells):
                    rows.append((reader.line_num, dict(zip(header, cells + [""] * len(header), strict=False))))
                elif not header and set(needed) <= set(names := [cell.lower() for cell in cells]):
                    header = names
        except csv.Error as error:
            raise BigsegError(f"Cannot read line {reader.line_num} of the {what} {path}: {error}.") from None
        if header:
            if twice := [name for name in needed if header.count(name) > 1]:
                raise BigsegError(f"The {what} {path} has two columns called {twice[0]}.")
            return rows
    raise BigsegError(f"The {what} {path} needs a row of column names with {' and '.join(needed)}.")


def encode_table(table: "pandas.DataFrame", name: str) -> bytes:
    """Parquet or CSV, by the name's ending. In CSV, text that a spreadsheet would run as a formula gets a ' first."""
    import pandas
    import pyarrow.csv
    import pyarrow.parquet

    sink = io.BytesIO()
    if name.lower().endswith(".parquet"):
        arrow = pyarrow.Table.from_pandas(table, preserve_index=False)
        marked = arrow.replace_schema_metadata({**arrow.schema.metadata, b"bigseg": str(TABLE_FORMAT)})
        pyarrow.parquet.write_table(marked, sink, row_group_size=2**18, compression="zstd")
        return sink.getvalue()

    def guarded(texts: Any) -> Any:
        texts = texts.astype("string")
        return texts.mask(texts.str.match(_FORMULA, na=False), "'" + texts)

    text = {column: guarded(table[column]) for column in table if not pandas.api.types.is_numeric_dtype(table[column])}
    table = table.assign(**text).set_axis(guarded(table.columns.to_series()).tolist(), axis=1)
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), sink)
    return sink.getvalue()
