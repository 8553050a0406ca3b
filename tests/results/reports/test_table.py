from markdown_it import MarkdownIt

from acktr_tf.results.reports.table import Table, format_rows


def test_numbers_are_right_aligned_verbatim_and_empty_columns_are_omitted():
    rows = [{"Run": "a", "Steps": "1.50", "Note": None}, {"Run": "b\x1b\n", "Steps": "1,000"}]
    assert format_rows(rows, "plain", header=False).splitlines() == ["a     1.50", "b??  1,000"]


def test_markdown_displays_cells_literally():
    markdown = Table("Title", [{"a|b": "<i>*x*|[y](z)"}]).render_markdown()
    page = MarkdownIt().enable("table").render(markdown)
    assert ">a|b</th>" in page
    assert ">&lt;i&gt;*x*|[y](z)</td>" in page
