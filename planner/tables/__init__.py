"""Label tables and platform exports in, orders out.

Names load on first use, so that `Layout` can be imported without Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planner.tables.layout import Layout

if TYPE_CHECKING:
    from planner.tables.codes import locate
    from planner.tables.columns import item_column
    from planner.tables.frames import as_kind
    from planner.tables.items import numbers, read_gold, read_items
    from planner.tables.labels import Labels, read_labels
    from planner.tables.large import is_large, partitions
    from planner.tables.writing import refuse_overwrite, write_table

_MODULES = {
    "Labels": "labels",
    "as_kind": "frames",
    "is_large": "large",
    "item_column": "columns",
    "locate": "codes",
    "numbers": "items",
    "partitions": "large",
    "read_gold": "items",
    "read_items": "items",
    "read_labels": "labels",
    "refuse_overwrite": "writing",
    "write_table": "writing",
}

__all__ = [
    "Labels",
    "Layout",
    "as_kind",
    "is_large",
    "item_column",
    "locate",
    "numbers",
    "partitions",
    "read_gold",
    "read_items",
    "read_labels",
    "refuse_overwrite",
    "write_table",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
