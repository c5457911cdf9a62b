"""Times are written and printed without rounding."""

import io

import pandas as pd
import pytest

import tsde
from tests.support.commands import run_command
from tests.support.knockouts import simulate_knockouts
from tsde.report.notebook import render_study_html

DATES = ("20220101", "20220102", "20220103", "20220104")
HOURS = ("1000.125", "1001.125", "1002.125", "1003.0625")


def read_text_cells(source):
    return pd.read_csv(source, sep="\t", dtype=str)


@pytest.mark.parametrize("times", [DATES, HOURS])
def test_times_are_exact_in_every_output(tmp_path, times):
    study = simulate_knockouts(("wt1", "ko1"), list(map(float, times)))
    fit = tsde.dynb(study, reference="wt1", draws=40, out=tmp_path)
    assert f" {times[-1]} " in run_command("results", tmp_path)
    assert set(read_text_cells(tmp_path / "dynb.tsv")["max_log2fc_time"]) <= set(times)
    curves = read_text_cells(io.StringIO(run_command("curves", tmp_path, "g000")))
    assert list(curves["time"]) == [*times, *times]
    message = run_command("curves", tmp_path, "g000", "--times", 1234567, exit_code=1)
    assert f"'1234567'. Give numbers from {times[0]} to {times[-1]}" in message

    run_command("hits", tmp_path)
    hits = read_text_cells(tmp_path / "hits/dynb_hits.tsv")
    assert hits["onset"].nunique() == len(hits) == 20
    assert list(hits["onset"].astype(float)) == pytest.approx(
        list(tsde.hits(fit)["onset"]), abs=1e-6
    )
    assert set(hits["peak"]) == {times[-1]}

    labels = tsde.plot_heatmap(fit).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == list(times)
    for html in tsde.report_html(fit), render_study_html(study):
        assert all(f'class="number">{time}<' in html for time in times)


def test_narrow_terminal_truncates_no_cell(tmp_path):
    study = simulate_knockouts(times=list(map(float, DATES)))
    study = study.assign_coords(gene="ENSMUSG00000000000000000" + study["gene"].to_numpy())
    fit = tsde.dynb(study, reference="wt1", draws=0, out=tmp_path)
    top_row = tsde.results(fit).iloc[0]
    lines = run_command("results", tmp_path).splitlines()
    [line] = [line for line in lines if top_row["gene"] in line]
    assert line.split()[-2:] == [f"{top_row['max_log2fc_time']:.0f}", f"{top_row['qvalue']:.1e}"]
