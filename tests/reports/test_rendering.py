import io
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.image import imread
from matplotlib.text import Text

from concord_contracts.diagnostics import Box, Boxes, Curves, Heatmap, Series, Table
from concord_contracts.errors import InputError
from concord_registry.reports import Facts, Headline, Plot, Report, Section, style
from concord_registry.reports.diagnostics import draw
from tests.reports.support import MARKUP, Page


def everything(text):
    figure, axes = style.canvas(style.HALF)
    axes.barh([text, "other"], [1, 20], log=True)
    series = [
        Series(label=text, x=[1, 2, 3], y=[1, 3, 2], low=[0, 2, 1], high=[2, 4, 3], style="steps"),
        Series(label="_second", x=[1, 20], y=[2, 1], style="points"),
    ]
    boxes = [Box(label=text, values=[1, 2, 4], group=text), Box(label="empty", values=[])]
    named = {"title": text, "note": text}
    parts = [
        text,
        Facts({text: [text, text]}),
        Table(**named, columns=[text, "n"], rows=[[text, 1 / 3], [None, 2]]),
        Curves(**named, x_label=text, y_label=text, series=series, log_x=True, y_marks=[2]),
        Boxes(**named, y_label=text, boxes=boxes),
        Heatmap(**named, rows=[text], columns=[text, "b"], values=[[1, -1]], value_label=text),
        Plot(text, figure, text),
    ]
    headlines = [Headline(text, text, text)]
    return Report(text, text, text, headlines, {text: text}, [text], [Section(text, parts)], text)


def test_markup_stays_text_and_nothing_is_fetched():
    page = Page(everything(MARKUP).html())
    assert not {"script", "b", "img", "link"} & set(page.tags)
    assert page.text.count(MARKUP) == 24
    assert page.tags.count("svg") == 4
    assert page.tags.count("style") == 1
    assert len(set(page.ids)) == len(page.ids)
    assert page.links
    assert all(link.startswith("data:") or link[1:] in page.ids for link in page.links)


def test_dollars_and_underscores_are_drawn_as_written():
    figures = everything(r"$\nonsense{$").figures()
    for figure in figures.values():
        figure.draw_without_rendering()
    drawn = [text.get_text() for figure in figures.values() for text in figure.findobj(Text)]
    assert "_second" in drawn
    assert r"$\nonsense{$" in drawn
    assert not any("mathdefault" in text for text in drawn)


def test_threads_give_the_same_page_and_leave_matplotlib_as_it_was():
    before = dict(matplotlib.rcParams.copy())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: everything("same").html(), range(2))
    assert first == second
    assert dict(matplotlib.rcParams.copy()) == before


def test_no_plot_asks_for_a_backend(monkeypatch):
    # The first such question imports pyplot, and an earlier test may have asked it already.
    asked, get = set(), matplotlib.RcParams.__getitem__
    monkeypatch.setattr(
        matplotlib.RcParams, "__getitem__", lambda rc, k: asked.add(k) or get(rc, k)
    )
    everything("any").html()
    assert "font.size" in asked
    assert "backend" not in asked


def test_a_box_spans_the_quartiles_and_a_crowd_shows_only_its_outliers():
    values = [*range(1, 401), 1000]
    (axes,) = draw(Boxes(title="", y_label="", boxes=[Box(label="", values=values)])).axes
    whiskers, median = (lines.get_segments() for lines in axes.collections)
    assert [line[:, 1].tolist() for line in whiskers] == [[1, 101], [301, 400]]
    assert (axes.patches[0].get_bbox().intervaly.tolist(), median[0][0, 1]) == ([101, 301], 201)
    assert axes.lines[0].get_ydata().tolist() == [1000]


def test_plots_of_one_title_get_files_of_their_own(tmp_path):
    report = Report("R", sections=[Section("", [Plot("../A", style.canvas()[0])] * 2)])
    svgs, pngs = report.save_plots(tmp_path / "new"), report.save_plots(tmp_path, "png")
    assert svgs == [tmp_path / "new" / "a.svg", tmp_path / "new" / "a-2.svg"]
    assert ElementTree.parse(svgs[0]).getroot().tag.endswith("svg")
    assert imread(io.BytesIO(pngs[1].read_bytes())).shape[:2] == (600, 1400)
    with pytest.raises(InputError, match="Cannot write to the folder"):
        report.save_plots(pngs[0])


def test_a_folded_table_keeps_every_row():
    table = Table(title="T", columns=["id", "x"], rows=[[f"row{i}", None] for i in range(30)])
    body = Report("R", sections=[Section("S", [table], fold=10)]).body()
    assert body.startswith('<article class="report">')
    shown, folded = body.split("<details>")
    assert (shown.count(">row"), folded.count(">row")) == (10, 20)
    assert "None" not in body


def test_plots_of_nothing_are_drawn():
    parts = [
        Curves(title="c", x_label="", y_label="", series=[], log_x=True),
        Boxes(title="b", y_label="", boxes=[]),
        Heatmap(title="h", rows=[], columns=[], values=[], value_label=""),
    ]
    assert Page(Report("R", sections=[Section("S", parts)]).html()).tags.count("svg") == 3


def test_a_table_too_wide_to_print_is_cut_into_blocks():
    cells = [1.2345e-7 * n for n in range(1, 31)]
    table = Table(title="T", columns=["id", *map(str, range(30))], rows=[["first", *cells]])
    page = Page(Report("R", sections=[Section("S", [table])]).body())
    assert page.text.count("first") == page.tags.count("table") >= 3
    assert all(f"{cell:.4g}" in page.text for cell in cells)


def test_ragged_diagnostics_are_refused_where_they_are_made():
    with pytest.raises(ValueError, match="each column"):
        Table(title="", columns=["a"], rows=[[1, 2]])
    with pytest.raises(ValueError, match="each `x`"):
        Series(label="", x=[1], y=[1], low=[])
    with pytest.raises(ValueError, match="each row"):
        Heatmap(title="", rows=["a"], columns=["b"], values=[], value_label="")
