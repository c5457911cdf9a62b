"""Tests of the HTML report, most of them in headless Chromium."""

import numpy as np
import pytest

import tsde
from tests.support.browser import ReportPage, start_chromium
from tests.support.processes import require_program, wait_until
from tests.support.responses import swap_samples
from tests.support.special_names import SPECIAL_CONDITION, SPECIAL_GENE_IDS, SPECIAL_SAMPLE_NAMES
from tsde.report.page import charts

TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def driver():
    with start_chromium(require_program("chromium"), require_program("chromedriver")) as web_driver:
        yield web_driver


@pytest.fixture
def page_opener(driver, tmp_path):
    """A function that opens HTML. Teardown asserts no console problems and no network requests."""
    pages = []

    def open_page(html):
        path = tmp_path / "report.html"
        path.write_text(html, "utf-8")
        pages.append(ReportPage(driver, path))
        return pages[-1]

    yield open_page
    assert pages[-1].read_console_problems() + pages[-1].read_external_requests() == []


@pytest.fixture(scope="module")
def html(special_names_directory):
    return tsde.report_html(special_names_directory)


def list_display_names(table):
    return list(table["symbol"].fillna(table["gene"]))


def wait_for_chart(page, name):
    return wait_until(lambda: page.get_text("gene-name").startswith(name), TIMEOUT_SECONDS)


def wait_for_top_rows(page, names):
    return wait_until(lambda: page.get_column_cells("Gene")[: len(names)] == names, TIMEOUT_SECONDS)


def test_table_supports_sorting_filtering_search_and_selection(
    page_opener, html, special_names_directory
):
    page = page_opener(html)
    table = tsde.results(special_names_directory)
    hits = tsde.hits(special_names_directory)
    assert wait_for_top_rows(page, list_display_names(table)[:10])

    for _ in "ascending", "descending":
        page.sort_by_column("Cluster")
    assert wait_until(
        lambda: page.get_column_cells("Cluster")[0] == str(hits["cluster"].max()), TIMEOUT_SECONDS
    )
    page.sort_by_column("log₂ FC")
    ascending_names = list_display_names(table.sort_values("max_log2fc"))
    assert wait_for_top_rows(page, ascending_names[:5])
    page.click_row(2)
    assert wait_for_chart(page, ascending_names[2])

    page.select_option("label", "sustained")
    sustained_names = list_display_names(
        hits.query("label == 'sustained'").sort_values("max_log2fc")
    )
    assert wait_for_top_rows(page, sustained_names[:5])
    assert page.get_text("row-count") == f"{len(sustained_names)} of 300"
    page.click_row(1)
    assert wait_for_chart(page, sustained_names[1])
    assert "sustained" in page.get_text("gene-summary")

    page.select_option("label", "All labels")
    page.select_option("Calls", "DyNB hits")
    assert page.get_text("row-count") == f"{len(hits)} of 300"
    page.select_option("Calls", "All genes")
    page.search_genes("sym12")
    assert page.get_text("row-count") == f"{table['symbol'].str.startswith('Sym12').sum()} of 300"
    assert wait_for_chart(page, "Sym12 (gene013)")
    page.search_genes("gene008, twin")
    assert wait_until(
        lambda: sorted(page.get_column_cells("Gene")) == ["Sym7", "Twin", "Twin"], TIMEOUT_SECONDS
    )
    page.search_genes("nothing-like-it")
    assert page.get_text("row-count") == "0 of 300"


def test_chart_matches_counts_and_fold_changes(page_opener, html, special_names_directory):
    page = page_opener(html)
    page.search_genes("gene200")
    assert wait_for_chart(page, "Sym199")
    count_axes = tsde.plot_gene(special_names_directory, "gene200").axes[0]
    counts = np.hstack([line.get_ydata() for line in count_axes.lines[2:]])
    plotted_values = sorted(page.get_source_data("points")["y"])
    assert plotted_values == pytest.approx(sorted(np.log2(counts + 1)), abs=0.01)
    lines = page.get_source_data("lower lines")
    fold_changes = tsde.fold_changes(special_names_directory, "gene200", lines["xs"][0])
    assert lines["ys"][0] == pytest.approx(list(fold_changes["log2fc"]), abs=0.05)
    expected_outline = [*fold_changes["log2fc_low"], *fold_changes["log2fc_high"][::-1]]
    assert lines["band_ys"][0] == pytest.approx(expected_outline, abs=0.2)


def test_special_names_are_escaped(page_opener, html):
    page = page_opener(html)
    for name in SPECIAL_GENE_IDS:
        page.search_genes(name)
        assert wait_for_chart(page, name)
        assert wait_until(lambda name=name: name in page.get_column_cells("Gene"), TIMEOUT_SECONDS)
    assert SPECIAL_CONDITION in page.get_text("legend")
    assert all(name in page.get_text("samples") for name in SPECIAL_SAMPLE_NAMES)
    injected_selector = "main i, main script, img[src=x]"
    assert page.run_script("return queryAll(document, arguments[0]).length", injected_selector) == 0


def test_oversized_screen_lists_only_top_rows(page_opener, screen_fit, monkeypatch):
    monkeypatch.setattr(charts, "MAX_LISTED_ROWS", 100)
    monkeypatch.setattr(charts, "MAX_VALUES_BY_LEVEL", {0: 10**6, 12: 2000, 40: 1000})
    page = page_opener(tsde.report_html(screen_fit))
    table = tsde.results(screen_fit).sort_values("significant", ascending=False, kind="stable")
    table = table.head(100)
    assert "the top 100 of 256 rows" in page.get_text("genes")
    assert "curves with 95% bands" in page.get_text("gene-caption")
    page.select_option("tissue", "$x$ <b>")
    assert page.get_text("row-count") == f"{(table['tissue'] == '$x$ <b>').sum()} of 100"

    last_row = table.query("tissue == '$x$ <b>'").iloc[-1]
    page.search_genes(last_row["gene"])
    assert wait_for_chart(page, f"{last_row['gene']} in $x$ <b>")
    assert "replicate means" in page.get_text("gene-caption")
    max_log2fc = max(page.get_source_data("lower lines")["ys"][0], key=abs)
    assert max_log2fc == pytest.approx(last_row["max_log2fc"], abs=0.01)


def test_report_without_hits_shows_top_genes_and_swapped_samples(page_opener):
    study = tsde.simulate(genes=3000, times=(0, 12, 24), differing=0)
    fit = tsde.jtk(swap_samples(study, "control_t0_r1", "treated_t24_r2"))
    page = page_opener(tsde.report_html(fit))
    assert "0 of" in page.run_script("return document.querySelector('.headline').textContent")
    assert wait_for_chart(page, tsde.results(fit)["gene"][0])
    header = page.run_script("return document.querySelector('header').textContent")
    assert "2 samples flagged" in header
    assert "at time 24, in " in page.get_text("samples")
    assert "Iuchi" in page.get_text("methods")


def test_report_explains_missing_draws_and_hits(fit_without_draws):
    html = tsde.report_html(fit_without_draws, bf=1e300)
    assert "This run stored no draws" in html
    assert "the top-ranked genes" in html


def test_methods_section_reflects_settings(html):
    for phrase in f"tsde {tsde.__version__}", "160 draws", "Bayes factor &gt; 10", "Äijö", "Iuchi":
        assert phrase in html


def test_pair_menu_switches_table_and_chart_to_that_comparison(page_opener, pairs_directory):
    page = page_opener(tsde.report_html(pairs_directory))
    hits = tsde.hits(pairs_directory).query("comparison == 'ko2_vs_wt2'")
    page.select_option("Calls", "Hits of ko2_vs_wt2 alone")
    assert wait_for_top_rows(page, list(hits["gene"][:10]))
    assert page.get_text("row-count") == "40 of 240"
    assert "log2FC is ko2 over wt2" in page.get_text("comparison")
    for heading, column in ("log₁₀ BF", "log10_bf"), ("log₂ FC", "max_log2fc"):
        cell_values = list(map(float, page.get_column_cells(heading)[:10]))
        assert cell_values == pytest.approx(list(hits[column][:10]), abs=0.06)
    assert page.get_column_cells("Label")[:10] == list(hits["label"][:10])
    assert page.get_column_cells("Cluster")[:10] == list(map(str, hits["cluster"][:10]))
    page.select_option("direction", "up")
    assert page.get_text("row-count") == f"{(hits['direction'] == 'up').sum()} of 240"

    page.search_genes("g035")  # up relative to wt2, down relative to the reference
    assert wait_for_chart(page, "g035")
    assert "ko2_vs_wt2: up" in page.get_text("gene-summary")
    (line,) = page.get_source_data("lower lines")["ys"]
    assert line[-1] == pytest.approx(2, abs=0.4)
    jtk_row = tsde.results(pairs_directory, analysis="jtk").set_index("gene").loc["g035"]
    row_index = list(hits["gene"]).index("g035")
    jtk_qvalue = page.get_source_data("rows")["secondary_qvalue"][row_index]
    assert jtk_qvalue == pytest.approx(jtk_row["qvalue_ko2_vs_wt2"], rel=1e-3)

    page.select_option("direction", "All directions")
    page.select_option("Calls", "All genes")
    overall_log2fc = tsde.results(pairs_directory).set_index("gene").loc["g035", "max_log2fc"]
    expected = pytest.approx([overall_log2fc], abs=0.01)
    assert wait_until(
        lambda: list(map(float, page.get_column_cells("log₂ FC"))) == expected, TIMEOUT_SECONDS
    )
    assert wait_until(lambda: len(page.get_source_data("lower lines")["ys"]) == 4, TIMEOUT_SECONDS)
