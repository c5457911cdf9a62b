"""Time every feature through every interface, and the peer methods. Linux only.

Cells are seconds and peak megabytes. Commands, Python calls and peers run on one core. The cluster
has one warm worker process per available core; its memory is that of the largest worker.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import (
    PEER_METHODS,
    TSDE_COMMAND,
    Measurement,
    generate_seed,
    get_input_paths,
    measure_command,
    print_table,
    run_peer,
)
from benchmarks.features import (
    BENCHMARKS,
    DESIGNS,
    FEATURES,
    AnalysisBenchmark,
    build_peer_arguments,
    get_run_directory,
)
from benchmarks.warm_cluster import read_peak_megabytes, reset_peak_memory, start_warm_cluster

_FEATURES_COMMAND = sys.executable, "-m", "benchmarks.features"


def measure_cli(name, input_directory, output_path, _cluster):
    arguments = BENCHMARKS[name].build_arguments(input_directory, output_path)
    return measure_command(*TSDE_COMMAND, *arguments)


def measure_api(name, input_directory, output_path, _cluster):
    process = measure_command(*_FEATURES_COMMAND, "call", name, input_directory, output_path)
    return Measurement(float(process.stdout), process.peak_megabytes)


def measure_api_on_cluster(name, input_directory, output_path, cluster):
    for worker in cluster.workers:
        reset_peak_memory(worker)
    arguments = "call", name, input_directory, output_path, cluster.address
    process = measure_command(*_FEATURES_COMMAND, *arguments, core_count=None)
    return Measurement(float(process.stdout), max(map(read_peak_megabytes, cluster.workers)))


INTERFACES = {"command": measure_cli, "python": measure_api, "cluster": measure_api_on_cluster}


def measure_interfaces(name, input_directory, interfaces, cluster):
    """Return a Measurement of benchmark `name` for each of `interfaces` that supports it."""
    measurements = {}
    for interface in interfaces:
        if interface == "cluster" and not isinstance(BENCHMARKS[name], AnalysisBenchmark):
            continue
        measure_interface = INTERFACES[interface]
        with TemporaryDirectory() as temp_directory:
            output_path = Path(temp_directory, "out")
            measurements[interface] = measure_interface(name, input_directory, output_path, cluster)
    return measurements


def format_measurement(measurement):
    return f"{measurement.seconds:.1f}, {measurement.peak_megabytes:,.0f}"


def format_cells(measurements, interfaces):
    """Return a table cell for each of `interfaces`, which is empty if it has no measurement."""
    cells = {name: format_measurement(measurement) for name, measurement in measurements.items()}
    return dict.fromkeys(interfaces, "") | cells


def benchmark_features(names, input_directory, interfaces, cluster):
    arguments = *get_input_paths(input_directory), "--out", get_run_directory(input_directory)
    measure_command(*TSDE_COMMAND, "dynb", *arguments, core_count=None)
    for name in names:
        measurements = measure_interfaces(name, input_directory, interfaces, cluster)
        yield {"feature": name} | format_cells(measurements, interfaces)


def benchmark_peers(methods, input_directory):
    for method in methods:
        peer = run_peer(method, input_directory)
        yield {
            "peer": method,
            "whole process": format_measurement(peer.process),
            "fit alone": f"{peer.fit_seconds:.1f}",
        }


def benchmark_designs(names, gene_count, seed, interfaces, cluster):
    for name in names:
        with TemporaryDirectory() as temp_directory:
            input_directory = Path(temp_directory)
            measure_command(*_FEATURES_COMMAND, "simulate", name, input_directory, gene_count, seed)
            measurements = measure_interfaces(name, input_directory, interfaces, cluster)
            peer_arguments = build_peer_arguments(DESIGNS[name].case, input_directory)
            deseq2 = run_peer("DESeq2", input_directory, *peer_arguments).process
        yield {
            "design": name,
            **format_cells(measurements, interfaces),
            "DESeq2": format_measurement(deseq2),
            "ratio": f"{measurements[interfaces[0]].seconds / deseq2.seconds:.2f}",
        }


def main():
    groups = {"features": FEATURES, "peers": PEER_METHODS, "designs": DESIGNS}
    all_names = [*groups, *FEATURES, *PEER_METHODS, *DESIGNS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--genes", type=int, nargs="+", default=[200, 20_000, 200_000])
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--seed", type=int, default=generate_seed())
    parser.add_argument(
        "--only",
        nargs="+",
        choices=all_names,
        default=groups,
        metavar="NAME",
        help=f"any of: {', '.join(all_names)}",
    )
    arguments = parser.parse_args()
    seed = arguments.seed
    interfaces = arguments.interfaces
    selected = {
        group: [name for name in names if group in arguments.only or name in arguments.only]
        for group, names in groups.items()
    }

    with start_warm_cluster(len(os.sched_getaffinity(0))) as cluster:
        for gene_count in arguments.genes:
            print(f"\n## {gene_count:,} genes, seed {seed}")
            with TemporaryDirectory() as temp_directory:
                directory = Path(temp_directory)
                measure_command(*_FEATURES_COMMAND, "simulate", "dynb", directory, gene_count, seed)
                if features := selected["features"]:
                    print_table(benchmark_features(features, directory, interfaces, cluster))
                print_table(benchmark_peers(selected["peers"], directory))
            designs = selected["designs"]
            print_table(benchmark_designs(designs, gene_count, seed, interfaces, cluster))


if __name__ == "__main__":
    main()
