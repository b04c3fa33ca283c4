"""Text that is safe in a page, and tables."""

from __future__ import annotations

import html
from collections.abc import Container, Sequence


def escaped(text: str) -> str:
    """For HTML and XML, which has no way to write most control characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
    return html.escape(text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def text_table(rows: Sequence[Sequence[str]], words: Container[int]) -> str:
    """The first row is the heading. The columns numbered in `words` are set to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i in words else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in rows
    )


def html_table(rows: Sequence[Sequence[str]], words: Container[int]) -> str:
    """As text_table()."""

    def line(row: Sequence[str], tag: str) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if i in words else "right"};padding:2px 8px">'
            f"{escaped(cell)}</{tag}>"
            for i, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
