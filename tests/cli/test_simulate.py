"""The commands `simulate` and `demo`."""

import re
from pathlib import Path

from tests.cli.tables import read_table
from tests.support.commands import run_command


def test_simulate_writes_truth_and_does_not_overwrite_different_data():
    arguments = "simulate", "--out", "sim", "--genes", 200, "--times", "0,1.5,4", "--delay", 1
    run_command(*arguments)
    run_command(*arguments)
    assert read_table("sim/truth.tsv")["differs"].sum() == 20
    assert read_table("sim/counts.tsv.gz").shape == (200, 1 + 18)
    assert "holds other data" in run_command(*arguments, "--seed", 1, exit_code=1)


def test_demo_detects_the_differing_genes():
    match = re.search(r"(\d+) of the (\d+) calls", run_command("demo"))
    true_positive_count, hit_count = map(int, match.groups())
    assert true_positive_count > max(120, 0.9 * hit_count)
    assert f"<b>{hit_count}</b> of" in Path("tsde-demo/report.html").read_text("utf-8")
