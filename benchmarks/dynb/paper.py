"""The analyses of Äijö et al. 2014, with the published method and with the default method."""

import numpy as np

import tsde
from benchmarks.common import get_input_paths, run_peer, run_sections
from tests.support.metrics import TH17_MARKERS, compute_sigmoid_rise, simulate_delayed_rise

TIME_SCALING_OPTIONS = {"time_scaling": True, "anchor_replicate": "2"}
RUN_OPTIONS = {
    "published": {"method": "published"},
    "published, scaled": {"method": "published", **TIME_SCALING_OPTIONS},
    "default": {},
    "default, scaled": TIME_SCALING_OPTIONS,
    "default, informative": {**TIME_SCALING_OPTIONS, "time_prior": "informative"},
}
SAMPLE_HOURS = 0, 12, 24, 48, 72
IL17A_COUNTS = 0.5, 0.5, 3, 130, 500
RISE_FUNCTIONS = {
    "a sigmoid": compute_sigmoid_rise,
    "IL17A's counts, log-linear interpolation": (
        lambda hours: np.exp(np.interp(hours, SAMPLE_HOURS, np.log(IL17A_COUNTS)))
    ),
    "IL17A's counts, linear interpolation": (
        lambda hours: np.interp(hours, SAMPLE_HOURS, IL17A_COUNTS)
    ),
}


def benchmark_th17(data_directory):
    """Report calls, their overlap with DESeq2 per time, log10 BFs (* significant), and delays."""
    study = tsde.read(*get_input_paths(data_directory / "th17"))
    deseq2_table = run_peer("DESeq2 by time", data_directory / "th17").table
    deseq2_hit_ids = set(deseq2_table.index[deseq2_table["qvalue"] < 0.01])
    columns = {}
    for name, options in RUN_OPTIONS.items():
        fit = tsde.dynb(study, **options)
        table = tsde.results(fit)
        columns[name] = summarize_calls(table, deseq2_hit_ids)
        if "time_scaling" in options:
            columns[name] |= summarize_delays(fit, table)
    for label in dict.fromkeys(label for cells in columns.values() for label in cells):
        yield {"": label, **{name: cells.get(label, "") for name, cells in columns.items()}}


def summarize_calls(table, deseq2_hit_ids):
    """Return the cells on hit counts and marker genes, by row label."""
    hit_ids = set(table["gene"][table["significant"]])
    cells = {
        "calls": len(hit_ids),
        f"among DESeq2's {len(deseq2_hit_ids)}": len(hit_ids & deseq2_hit_ids),
        "not converged": (table["status"] == "not_converged").sum(),
    }
    log10_bf = table.set_index("gene")["log10_bf"]
    for symbol, gene_id in TH17_MARKERS.items():
        label = f"{symbol} (DESeq2 calls it)" if gene_id in deseq2_hit_ids else symbol
        significance_mark = "*" if gene_id in hit_ids else ""
        cells[label] = f"{log10_bf[gene_id]:.1f}{significance_mark}"
    if "log10_bf_spread" in table:
        cells["median spread of log10 BF"] = f"{table['log10_bf_spread'].median():.2f}"
        # The paper's thresholds are log10 BF > 1 and |log2 fold change| > 1.
        is_near_threshold = (table["log10_bf"] - 1).abs() < table["log10_bf_spread"] / 2
        is_uncertain = is_near_threshold & (table["max_log2fc"].abs() > 1)
        cells["calls uncertain by that spread"] = is_uncertain.sum()
    return cells


def summarize_delays(fit, table):
    """Return the cells on time differences of replicates and marker genes, by row label."""
    cells = {}
    for row in tsde.replicate_summary(fit, table).query("not anchor").itertuples():
        label = f"{row.condition} {row.replicate}: all genes; hits"
        cells[label] = f"{row.time_difference:+.1f}; {row.time_difference_of_hits:+.1f}"
    time_differences = tsde.time_differences(fit).set_index(["gene", "condition", "replicate"])
    for symbol in "IL17A", "IL17F", "RORC", "ISG20":
        mean, low, high = time_differences.loc[TH17_MARKERS[symbol], "Th17", "1"].iloc[:3]
        cells[f"{symbol} in Th17 1"] = f"{mean:+.0f} ({low:+.0f} to {high:+.0f})"
    return cells


def benchmark_simulation(_data_directory):
    """Report the median time difference (truth: -24 h) of 20 rising genes among 280 flat ones."""
    for name, rise in RISE_FUNCTIONS.items():
        row = {"rise": name}
        for method in "published", "default":
            fit = tsde.dynb(simulate_delayed_rise(rise), method=method, **TIME_SCALING_OPTIONS)
            time_differences = tsde.time_differences(fit)
            delayed_rows = time_differences.query("condition == 'treated' and replicate == '1'")
            row[method] = f"{delayed_rows['time_difference'][:20].median():+.1f}"
        yield row


SECTIONS = {"simulation": benchmark_simulation, "th17": benchmark_th17}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
