"""The benchmarked features, each as CLI arguments and as an API call on a simulated study."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import tsde
from benchmarks.common import get_input_paths
from tests.support.designs import DESIGN_CASES, DesignCase, build_crossed_sheet, simulate_design

DEFAULT_CASE = DesignCase(lambda _: build_crossed_sheet(times=(0, 3, 6, 9)))
PLOTTED_GENE_ID = "gene0"
_OFFSETS_FILE_NAME = "offsets.tsv"


@dataclass(frozen=True)
class AnalysisBenchmark:
    """An analysis, from the input files to the results table."""

    method: str
    cli_options: tuple = ()
    api_options: dict = field(default_factory=dict)
    """The equivalent of `cli_options`, as keywords."""
    case: DesignCase = DEFAULT_CASE

    def build_arguments(self, input_directory, output_path):
        arguments = [self.method, *get_input_paths(input_directory), *self.cli_options]
        if self.case.normalization:
            arguments += ["--offsets", input_directory / _OFFSETS_FILE_NAME]
        covariates = self.case.dynb_options.get("covariates", ())
        arguments += [f"--covariate={name}" for name in covariates]
        return *arguments, "--out", output_path

    def call_api(self, input_directory, output_path):
        offsets_path = input_directory / _OFFSETS_FILE_NAME if self.case.normalization else None
        study = tsde.read(*get_input_paths(input_directory), offsets=offsets_path)
        run_method = getattr(tsde, self.method)
        fit = run_method(study, out=output_path, **self.api_options, **self.case.dynb_options)
        tsde.results(fit)


@dataclass(frozen=True)
class LocalBenchmark:
    """A step before or after an analysis, which never runs on a cluster.

    Both functions take the input directory and the output path.
    """

    build_arguments: Callable[[Path, Path], tuple]
    call_api: Callable[[Path, Path], object]
    case: DesignCase = DEFAULT_CASE


def get_run_directory(input_directory):
    """Return the output directory of the DyNB run that the post-processing benchmarks read."""
    return input_directory / "run"


def build_postprocessing_benchmark(command, *cli_options, api_function):
    """Return a benchmark of `tsde COMMAND RUN` and `api_function(run_directory, output_path)`."""

    def build_arguments(input_directory, output_path):
        return command, get_run_directory(input_directory), *cli_options, "--out", output_path

    def call_api(input_directory, output_path):
        return api_function(get_run_directory(input_directory), output_path)

    return LocalBenchmark(build_arguments, call_api)


def save_gene_plot(run_directory, output_path):
    tsde.plot_gene(run_directory, PLOTTED_GENE_ID).savefig(output_path, format="png")


def save_overview_plots(run_directory, output_path):
    for plot in tsde.plot_evidence, tsde.plot_heatmap, tsde.plot_clusters, tsde.plot_samples:
        plot(run_directory).savefig(output_path, format="png")


FEATURES = {
    "import": LocalBenchmark(
        lambda directory, output_path: (
            "import",
            *get_input_paths(directory),
            "--out",
            output_path,
        ),
        lambda directory, _: tsde.read(*get_input_paths(directory)),
    ),
    "dynb": AnalysisBenchmark("dynb"),
    "no draws": AnalysisBenchmark("dynb", ("--draws", 0), {"draws": 0}),
    "time scaling": AnalysisBenchmark("dynb", ("--time-scaling",), {"time_scaling": True}),
    "published": AnalysisBenchmark(
        "dynb",
        ("--method", "published", "--iterations", 1000),
        {"method": "published", "iterations": 1000},
    ),
    "jtk": AnalysisBenchmark("jtk"),
    "results": build_postprocessing_benchmark(
        "results", "--bf", 100, api_function=lambda directory, _: tsde.results(directory, bf=100)
    ),
    "hits": build_postprocessing_benchmark(
        "hits", api_function=lambda directory, _: tsde.hits(directory)
    ),
    "a gene's plot": build_postprocessing_benchmark(
        "plot", PLOTTED_GENE_ID, api_function=save_gene_plot
    ),
    "overview plots": build_postprocessing_benchmark("plot", api_function=save_overview_plots),
    "report": build_postprocessing_benchmark(
        "report", api_function=lambda directory, _: tsde.report_html(directory)
    ),
}
DESIGNS = {name: AnalysisBenchmark("dynb", case=case) for name, case in DESIGN_CASES.items()}
BENCHMARKS = FEATURES | DESIGNS


def write_input_files(simulation, case, directory):
    """Write `simulation` for tsde and the peers, which need a shared baseline labeled "control"."""
    counts_path, sheet_path = get_input_paths(directory)
    simulation.counts.rename_axis("gene").to_csv(
        counts_path, sep="\t", compression={"method": "gzip", "compresslevel": 1}
    )
    simulation.sheet.replace({"start": "control"}).to_csv(sheet_path, sep="\t", index=False)
    if case.normalization:
        # Spike-ins have no row in log_offsets, and take that of the last gene.
        offsets = simulation.log_offsets.reindex(simulation.counts.index).ffill()
        offsets_path = directory / _OFFSETS_FILE_NAME
        offsets.rename_axis("gene").to_csv(offsets_path, sep="\t", float_format="%.5f")


def build_peer_arguments(case, input_directory):
    """Return the arguments FULL, REDUCED and optionally OFFSETS of peers.R."""
    if case.normalization:
        return *case.formulas, input_directory / _OFFSETS_FILE_NAME
    return case.formulas


def _simulate_input_files(benchmark, input_directory, gene_count, seed):
    simulation = simulate_design(benchmark.case, int(gene_count), int(seed))
    write_input_files(simulation, benchmark.case, input_directory)


def _time_api_call(benchmark, input_directory, output_path, scheduler_address=None):
    """Print the duration of the API call in seconds, excluding start-up."""
    dir(tsde.read)  # triggers the lazy imports, as in a running session
    if scheduler_address:
        from distributed import Client

        client = Client(scheduler_address)  # becomes the default client, which tsde uses
    start_time = time.perf_counter()
    benchmark.call_api(input_directory, Path(output_path))
    print(time.perf_counter() - start_time)
    if scheduler_address:
        client.close()


if __name__ == "__main__":
    # Each action runs in a subprocess, because a child inherits the peak memory of its parent.
    actions = {"simulate": _simulate_input_files, "call": _time_api_call}
    action, name, input_directory, *action_arguments = sys.argv[1:]
    actions[action](BENCHMARKS[name], Path(input_directory), *action_arguments)
