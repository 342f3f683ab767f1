"""Tables larger than memory, in parts that each hold all the rows of their items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from planner.model.errors import PlannerError
from planner.tables.answers import long_columns
from planner.tables.columns import item_column
from planner.tables.layout import Layout
from planner.tables.loading import is_path, reading, scan_folder
from planner.tables.platforms import recognise

ROWS = 5_000_000


def is_large(table: Any) -> bool:
    """Whether `table` should be read by `partitions`: a lazy frame, a folder, or a long Parquet file."""
    if not is_path(table) or table == "-":
        return isinstance(table, pl.LazyFrame)
    path = Path(table)
    if path.suffix.lower() == ".parquet" and path.is_file():
        with reading(table):
            return _height(_scan(path)) > 2 * ROWS
    return path.is_dir()


def partitions(table: Any, layout: Layout | None = None, *, rows: int = ROWS) -> Iterator[pl.DataFrame]:
    """Frames of about `rows` rows for `read_labels`, at least one, with no item in two of them.

    The table is scanned once and spilled to a temporary folder. An item's rows keep their order.
    """
    from tempfile import TemporaryDirectory

    layout = layout or Layout()
    if rows < 1:
        raise PlannerError(f"rows must be at least 1, not {rows!r}.")
    with reading(table):
        lazy = _scan(Path(table)) if is_path(table) else table.lazy()
        schema = lazy.collect_schema()
        count = -(-_height(lazy) // rows)
        if count <= 1 or recognise(schema.names(), layout):  # an export's question is chosen on the whole
            yield lazy.collect()
            return
        item = item_column(schema.names(), layout)
        if not layout.wide:
            lazy = lazy.select(pl.col(name) for name in long_columns(schema.names(), layout).values())
        key = pl.col(item)
        if schema[item] in (pl.String, pl.Categorical, pl.Enum):
            key = key.cast(pl.String).str.strip_chars()
        with TemporaryDirectory(prefix="planner-") as folder:
            spilled: dict[int, list[Path]] = {}
            keyed = lazy.with_columns((key.hash() % count).alias(" part"))
            for number, batch in enumerate(keyed.collect_batches(chunk_size=max(rows // 4, 1000))):
                for (part,), piece in batch.partition_by(" part", as_dict=True, include_key=False).items():
                    spilled.setdefault(part, []).append(Path(folder, f"{part}-{number}.arrow"))
                    piece.write_ipc(spilled[part][-1], compression="lz4")
            for part in sorted(spilled):
                yield pl.concat([pl.read_ipc(path.read_bytes()) for path in spilled[part]], rechunk=True)


def _scan(path: Path) -> pl.LazyFrame:
    return scan_folder(path) if path.is_dir() else pl.scan_parquet(path.absolute(), glob=False)


def _height(lazy: pl.LazyFrame) -> int:
    return lazy.select(pl.len()).collect(engine="streaming").item()
