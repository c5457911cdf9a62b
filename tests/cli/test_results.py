"""The command `results`."""

from tests.cli.tables import read_table
from tests.support.commands import run_command


def test_results_applies_new_thresholds(input_files, tmp_path):
    run_command("dynb", *input_files, "--out", "run", "--draws", 0)
    default_text = (tmp_path / "run/dynb.tsv").read_text()
    run_command("results", "run", "--bf", 1e4, "--out", "strict.tsv")
    output = run_command("results", "run", "--out", input_files[0], exit_code=1)
    assert "was left as it is" in output
    assert run_command("results", "run", "--out", "-") == default_text
    run_command("results", "run", "--bf", 1e4)
    strict_text = (tmp_path / "run/dynb.tsv").read_text()
    assert strict_text == (tmp_path / "strict.tsv").read_text()
    assert 0 < strict_text.count("TRUE") < default_text.count("TRUE")


def test_edited_table_is_not_overwritten(input_files, tmp_path):
    run_command("dynb", *input_files, "--out", "run", "--draws", 0)
    path = tmp_path / "run/dynb.tsv"
    edited_text = path.read_text().replace("gene001", "renamed gene")
    path.write_text(edited_text)
    assert "was edited" in run_command("results", "run/study.zarr", exit_code=1)
    assert path.read_text() == edited_text


def test_results_rewrites_the_tables_of_both_methods(input_files, tmp_path):
    run_command("jtk", *input_files, "--out", "run")
    run_command("dynb", "run", "--draws", 0)
    run_command("results", "run", "--fdr", 1)
    assert set(read_table("run/jtk.tsv").dropna(subset="qvalue")["significant"]) == {"TRUE"}
    for name, flags in {"dynb": (), "jtk": ("--analysis", "jtk")}.items():
        output = run_command("results", "run", "--fdr", 1, "--out", "-", *flags)
        assert output == (tmp_path / f"run/{name}.tsv").read_text()
