"""DyNB's accuracy on each simulated design, compared with edgeR under a matching formula."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import tsde
from benchmarks.common import run_peer, run_sections
from benchmarks.features import build_peer_arguments, write_input_files
from tests.support.designs import DESIGN_CASES, simulate_design
from tests.support.metrics import count_true_and_false_calls, count_true_calls_at_fdp

SEED = int(os.environ.get("SEED", 300))


def select_cases():
    """Return the cases whose name contains a ";"-separated substring of $DESIGNS, or all."""
    substrings = os.environ.get("DESIGNS", "").split(";")
    return {
        name: case
        for name, case in DESIGN_CASES.items()
        if any(substring in name for substring in substrings)
    }


def benchmark_accuracy(_data_directory):
    """Report true calls and false discovery proportion (FDP) at q <= 0.05: 600 of 6,000 true."""
    for name, case in select_cases().items():
        simulation = simulate_design(case, 6000, SEED)
        truth = simulation.truth
        fit = tsde.dynb(simulation.read_study(), draws=0, **case.dynb_options)
        tsde_table = tsde.results(fit).set_index("gene")
        with TemporaryDirectory() as temp_directory:
            directory = Path(temp_directory)
            write_input_files(simulation, case, directory)
            edger_table = run_peer("edgeR", directory, *build_peer_arguments(case, directory)).table
        row = {"design": name}
        fdp = {}
        for method, table in ("tsde", tsde_table), ("edgeR", edger_table):
            true_count, false_count = count_true_and_false_calls(table["qvalue"], truth)
            fdp[method] = false_count / max(true_count + false_count, 1)
            row[method] = f"{true_count}, {fdp[method]:.1%}"
        rankings = tsde_table.index, edger_table.sort_values("pvalue").index
        true_counts = [count_true_calls_at_fdp(ranking, truth, 0.05) for ranking in rankings]
        yield row | {
            "tsde, at edgeR's FDP": count_true_calls_at_fdp(tsde_table.index, truth, fdp["edgeR"]),
            "both, at 5% FDP": ", ".join(map(str, true_counts)),
        }


SECTIONS = {"accuracy": benchmark_accuracy}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
