"""A document in a terminal. Every string goes in as `Text`, so it is never markup."""

from rich.console import Console
from rich.text import Text

from fumehood.report.document import Cell, Document, Table, Tone
from fumehood.report.terminal import new_table
from fumehood.text import printable

_STYLES: dict[Tone, str] = {"good": "green", "bad": "red", "warning": "yellow", "cheat": "magenta", "quiet": "dim"}


def show_document(console: Console, document: Document, most_rows: int | None) -> None:
    """The answers come last, where the eye is once it has scrolled by. Only lists of cases or cuts are shortened."""
    console.print(_text(document.title, "bold"))
    for section in document.sections:
        for table in (part for part in section.parts if isinstance(part, Table)):
            console.print(_text(f"\n{section.title}", "bold"))
            show_table(console, table, most_rows if table.details else None)
    console.print()
    for caveat in document.caveats:
        console.print(_text(caveat, "yellow"))
    for answer in document.answers:
        headline = _text(f"{answer.headline}.", f"bold {_STYLES.get(answer.tone, '')}")
        console.print(_text(answer.question), headline, _text(answer.remark))


def show_table(console: Console, table: Table, most_rows: int | None = None) -> None:
    shown = new_table(*(printable(heading.lstrip("~")) for heading in table.headings))
    for row in table.rows[:most_rows]:
        shown.add_row(*(_text(c.text, _STYLES.get(c.tone, "")) if isinstance(c, Cell) else _text(c) for c in row))
    for column in shown.columns:
        column.header = Text(str(column.header))
    console.print(shown)
    if most_rows and len(table.rows) > most_rows:
        console.print(Text(f"… and {len(table.rows) - most_rows:,} more: add --all", "dim"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
