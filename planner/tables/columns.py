"""Which column is which."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from planner.model.names import listing
from planner.support.errors import PlannerError
from planner.tables.layout import Layout, option

# For each role, groups of names. An earlier group wins; two names of one group are a question for the user.
_USUAL = {
    "item": (
        "item itemid",
        "task taskid subject subjectid subjectids example exampleid instance instanceid sample sampleid "
        "object objectid unit unitid record recordid doc docid document documentid imageid questionid hitid",
        "id",
    ),
    "worker": (
        "worker workerid",
        "annotator annotatorid rater raterid labeler labelerid labeller labellerid coder coderid "
        "judge judgeid performer performerid contributor contributorid reviewer reviewerid "
        "volunteer volunteerid completedby",
        "user userid",
        "workername annotatorname ratername username",
    ),
    "label": (
        "label",
        "answer response annotation vote judgment judgement rating choice verdict labels",
        "class category",
    ),
    "source": ("source",),
    "confidence": ("confidence",),
    "question": ("question questionname", "questionid"),
    "truth": (
        "truth gold truelabel goldlabel groundtruth trueclass goldanswer correctanswer correctlabel golden",
    ),
}
MOST_LISTED = 30  # names in an error: enough to find one's own, and still a few lines
_LONGEST_SHOWN = 60  # characters of a name in an error
_LONGEST_NAME = 200  # characters of a cell that are compared; exports keep whole documents in cells
HEADER_FOUND = 2  # the first part of the score of a row that names the item and another column
_GROUPS = {role: [frozenset(group.split()) for group in groups] for role, groups in _USUAL.items()}
_EXPORT_COLUMN = re.compile(r"(INPUT|OUTPUT|ASSIGNMENT):|(Input|Answer)\.", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[\s_\-.\ufeff]+")


def fold(name: Any) -> str:
    """A column name without case or punctuation, so that `WorkerId` is `worker_id`."""
    return _PUNCTUATION.sub("", str(name).casefold())


def header_scorer(layout: Layout) -> Callable[[Sequence[Any]], tuple[int, int]]:
    """How much a row looks like the header. The item's name and another settle it; otherwise width counts."""
    given = (layout.worker, layout.label, layout.source)
    items = {fold(layout.item or "item")}.union(*_GROUPS["item"])
    others = {fold(name) for name in given if name}.union(*chain(*_GROUPS.values()))

    def score(cells: Sequence[Any]) -> tuple[int, int]:
        filled = {
            at: text for at, cell in enumerate(cells) if (text := str(cell or "").strip()[:_LONGEST_NAME])
        }
        names = {"item" if _EXPORT_COLUMN.match(text) else fold(text) for text in filled.values()}
        if names & items and len(names & (items | others)) >= 2:
            return HEADER_FOUND, 0
        return int(bool(names & items)), max(filled, default=-1)

    return score


def named(columns: Iterable[str], name: str) -> str | None:
    """The column called `name`, exactly if there is one, else in any spelling."""
    matches = [column for column in columns if fold(column) == fold(name)]
    exact = [column for column in matches if column == str(name).strip()]
    return _only(exact or matches, f"could be {name!r}", "Rename one of them.")


def usual(columns: Sequence[str], role: str, fix: str = "") -> str | None:
    """The column that has one of the usual names for `role`."""
    for group in _GROUPS[role]:
        if matches := [column for column in columns if fold(column) in group]:
            fix = fix or f"Choose one with {option('label' if role == 'truth' else role)}."
            return _only(matches, f"could hold the {role}", fix)
    return None


def pick(columns: Sequence[str], layout: Layout, role: str) -> str | None:
    """The column for `role`: the one that the layout names, else a usual one that it gives no other role."""
    if role in ("source", "confidence") and getattr(layout, role) == "":
        return None
    if (given := getattr(layout, role)) is not None:
        if (column := named(columns, given)) is None:
            raise PlannerError(f"There is no column {given!r} for {option(role)}. {_available(columns)}")
        return column
    given_roles = (layout.item, layout.worker, layout.label, layout.source, layout.confidence)
    taken = {fold(name) for name in given_roles if name}
    return usual([column for column in columns if fold(column) not in taken], role)


def missing(columns: Sequence[str], role: str, hint: str = "") -> PlannerError:
    """The error for a table that has no column for `role`."""
    return PlannerError(f"Found no {role} column. {_available(columns)} Name it with {option(role)}{hint}.")


def item_column(columns: Iterable[str], layout: Layout | None = None) -> str:
    """The column of item ids, spelt as in `columns`.

    >>> item_column(["WorkerId", "Task ID", "answer"])
    'Task ID'
    """
    columns = list(columns)
    layout = layout or Layout()
    column = pick(columns, layout, "item")
    if column is None and layout.wide and columns[:1] == [""]:  # a pandas index, or a table's empty corner
        return ""
    if column is None:
        raise missing(columns, "item")
    return column


def annotator_columns(columns: Sequence[str], layout: Layout) -> list[str]:
    """The columns of a wide table that `layout.worker` lists or matches, or all of them."""
    if layout.worker is None:
        return list(columns)
    chosen = []
    for pattern in (part.strip().casefold() for part in layout.worker.split(",")):
        matches = [
            name for name in columns if name.casefold() == pattern or fnmatchcase(name.casefold(), pattern)
        ]
        if not matches:
            raise PlannerError(f"No column matches {pattern!r} in {option('worker')}. {_available(columns)}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def distinct_names(names: Iterable[Any]) -> list[str]:
    """Column names, stripped. A repeat gains spaces: a frame can then hold it, and using it is an error."""
    distinct: dict[str, None] = {}
    for given in names:
        name = "" if given is None else str(given).strip()
        while name in distinct:
            name += " "
        distinct[name] = None
    return list(distinct)


def refuse_repeats(columns: Sequence[str], used: Iterable[str]) -> None:
    """Stop if a column that will be read shares its name with another."""
    for name in used:
        if name and sum(other.strip() == name.strip() for other in columns) > 1:
            raise PlannerError(f"Two columns are called {name.strip()!r}. Rename or remove one.")


def _only(matches: list[str], problem: str, fix: str) -> str | None:
    if len({name.strip() for name in matches}) > 1:
        raise PlannerError(f"Columns {listing(matches)} {problem}. {fix}")
    return matches[0] if matches else None


def _available(columns: Sequence[str]) -> str:
    return f"The columns are: {listing((name[:_LONGEST_SHOWN] for name in columns), MOST_LISTED)}."
