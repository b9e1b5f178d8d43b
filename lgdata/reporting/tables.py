"""A result table, formatted as plain text, Markdown, HTML or LaTeX."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lgdata.io.outputs import GENERATOR_TAG
from lgdata.io.text import CellValue, escape_markdown, format_cell, format_table, sanitize_text

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class ResultTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[CellValue]]
    note: str = ""
    best_cells: set[tuple[int, int]] = field(default_factory=set)  # (row, column) to highlight.

    def format_text(self) -> str:
        body = format_table(self.header, self._format_cells(sanitize_text, "*{}"))
        return _join_paragraphs(self.title, body, self.note)

    def format_markdown(self) -> str:
        rows = [
            [escape_markdown(name) for name in self.header],
            ["---"] + ["--:"] * (len(self.header) - 1),
            *self._format_cells(escape_markdown, "**{}**"),
        ]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        heading = f"## {escape_markdown(self.title)}"
        return _join_paragraphs(heading, body, escape_markdown(self.note))

    def format_html(self) -> str:
        """Return an HTML fragment for a notebook. All text is escaped."""
        header = _format_html_row("th", [_escape_html(name) for name in self.header])
        rows = self._format_cells(_escape_html, "<strong>{}</strong>")
        body = "".join(_format_html_row("td", row) for row in rows)
        title = f"<p><strong>{_escape_html(self.title)}</strong></p>" if self.title else ""
        table = f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        return title + table + format_html_document(self.note)

    def format_latex(self) -> str:
        """Return a `table` environment, which needs the booktabs package."""
        rows = [
            [_escape_latex(name) for name in self.header],
            *self._format_cells(_escape_latex, r"\textbf{{{}}}"),
        ]
        header_line, *body_lines = (" & ".join(row) + r" \\" for row in rows)
        caption = _escape_latex(f"{self.title}. {self.note}")
        alignment = "l" + "r" * (len(self.header) - 1)
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering\small",
                rf"\caption{{{caption}}}",
                rf"\begin{{tabular}}{{{alignment}}}",
                r"\toprule",
                header_line,
                r"\midrule",
                *body_lines,
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]
        )

    def _format_cells(self, escape: Callable[[str], str], highlight_format: str) -> list[list[str]]:
        """Return all cells through `escape`, with `highlight_format` applied to `best_cells`."""
        rows = [[escape(format_cell(cell)) for cell in row] for row in self.rows]
        for row_index, column_index in self.best_cells:
            rows[row_index][column_index] = highlight_format.format(rows[row_index][column_index])
        return rows


def format_markdown_document(tables: Sequence[ResultTable]) -> str:
    sections = [table.format_markdown() for table in tables]
    return _join_paragraphs(*sections, f"<!-- {GENERATOR_TAG} -->") + "\n"


def format_latex_document(tables: Sequence[ResultTable]) -> str:
    comment = rf"% {GENERATOR_TAG}. It needs \usepackage{{booktabs}}."
    return _join_paragraphs(comment, *(table.format_latex() for table in tables)) + "\n"


def format_html_document(*parts: ResultTable | str) -> str:
    """Return `parts` as HTML for `_repr_html_`. A string is escaped, and keeps its line breaks."""
    return "".join(
        part.format_html()
        if isinstance(part, ResultTable)
        else f"<p>{'<br>'.join(map(_escape_html, part.splitlines()))}</p>"
        for part in parts
        if part
    )


def _format_html_row(tag: str, cells: Sequence[str]) -> str:
    alignments = ["left"] + ["right"] * (len(cells) - 1)
    elements = [
        f'<{tag} style="text-align: {alignment}">{cell}</{tag}>'
        for alignment, cell in zip(alignments, cells, strict=True)
    ]
    return f"<tr>{''.join(elements)}</tr>"


def _escape_html(text: str) -> str:
    # Jupyter typesets the text between two dollar signs, unless they are in different elements.
    return html.escape(sanitize_text(text)).replace("$", "<span>$</span>")


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in sanitize_text(text))
