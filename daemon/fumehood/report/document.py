"""What a report says, apart from how it is shown: as a page, as Markdown or in a terminal.

Every string is plain text. Each renderer escapes it for its own medium.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Tone = Literal["", "good", "bad", "warning", "cheat", "quiet"]


class Cell(NamedTuple):
    text: str
    number: float | None = None  # what it sorts by
    tone: Tone = ""
    opens: str = ""  # the first cell of a row with details, which a click on this one opens


Row = Sequence[Cell | str]


@dataclass
class Table:
    """A heading that starts with `>` is aligned right, and one with `~` may wrap."""

    headings: Sequence[str]
    rows: Sequence[Row]
    title: str = ""
    filters: Sequence[str] = ()  # headings whose values a reader can choose among
    details: Sequence[Sequence["Part"]] = ()  # one for each row
    kind: str = "table"

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.headings)) if not i or any(text_of(row[i]) for row in self.rows)]
        self.headings, self.rows = [self.headings[i] for i in kept], [[row[i] for i in kept] for row in self.rows]
        return self


@dataclass
class Facts:
    title: str
    pairs: Sequence[tuple[str, str]]
    kind: str = "facts"


@dataclass
class Listing:
    """Output, or a command."""

    title: str
    text: str
    tone: Tone = ""
    kind: str = "listing"


@dataclass
class Splice:
    """The code around a gap, once with each text that fills it: its title, the text and its tone."""

    before: str
    after: str
    first_line: int | None
    fillings: Sequence[tuple[str, str, Tone]]
    kind: str = "splice"


@dataclass
class Chart:
    """Plotly's traces and layout. Only a page shows it."""

    title: str
    note: str
    traces: Sequence[dict[str, Any]]
    layout: dict[str, Any]
    kind: str = "chart"


Part = Table | Facts | Listing | Splice | Chart


@dataclass
class Section:
    title: str
    parts: Sequence[Part]
    note: str = ""


@dataclass
class Answer:
    """To one of the reader's questions, at a glance."""

    question: str
    headline: str
    remark: str = ""
    tone: Tone = ""
    shares: Sequence[Cell] = ()  # the parts of a bar


@dataclass
class Document:
    title: str
    subtitle: str
    answers: Sequence[Answer]
    caveats: Sequence[str]
    sections: Sequence[Section]
    labels: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sections = [section for section in self.sections if section.parts]


def text_of(cell: Cell | str) -> str:
    return cell if isinstance(cell, str) else cell.text


def facts(title: str, pairs: Mapping[str, object]) -> list[Facts]:
    """Those that have a value, or nothing if none has."""
    known = [(name, str(value)) for name, value in pairs.items() if value not in (None, "")]
    return [Facts(title, known)] if known else []


def tables(*candidates: Table) -> list[Table]:
    """Those that have rows."""
    return [table.without_empty_columns() for table in candidates if table.rows]
