"""Write released-stores.tar.xz, with tsde at commit 74b55fb on the import path.

Each output directory has its input files, store, tables and job records. Its subdirectory
`expected` has what that commit read from them.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from released_studies import GENE_COUNT, RELEASED_STUDIES, simulate_tables

import tsde


def run_tsde(*arguments):
    return subprocess.check_output([sys.executable, "-m", "tsde", *map(str, arguments)], text=True)


def write_study(directory, study):
    counts, sheet = simulate_tables(study.sheet)
    (directory / "expected").mkdir(parents=True)
    counts.to_csv(directory / "counts.csv")
    sheet.to_csv(directory / "samples.csv", index=False)
    for command in study.commands:
        method, *options = command.split()
        input_files = directory / "counts.csv", directory / "samples.csv"
        run_tsde(method, *input_files, "--out", directory, "--chunk-size", 12, *options)
        table = tsde.results(directory, analysis=method)
        table.to_csv(directory / f"expected/{method}.csv", index=False)
    tsde.fold_changes(directory).to_csv(directory / "expected/fold_changes.csv", index=False)
    if "--draws 10" in command:
        tsde.curves(directory).to_csv(directory / "expected/curves.csv", index=False)
    (directory / "expected/status.json").write_text(run_tsde("status", directory, "--json"))
    write_normalized_counts(directory)


def write_normalized_counts(directory):
    """Write the first tissue's libraries as the report shows them."""
    from tsde.api.findings import open_findings  # an internal module of commit 74b55fb

    tissue = next(iter(open_findings(directory).tissues.values()))
    counts = tissue.normalised_counts(np.arange(GENE_COUNT))
    table = pd.DataFrame(counts, columns=tissue.libraries["sample"])
    table.to_csv(directory / "expected/normalized_counts.csv", index=False)


def anonymize_job_records(root):
    for path in root.glob("*/.tsde-jobs/*"):
        text = path.read_text().replace(f"{root}{os.sep}", "")
        path.write_text(text.replace(json.dumps(socket.gethostname()), '"node1"'))


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        for name, study in RELEASED_STUDIES.items():
            write_study(root / name, study)
        anonymize_job_records(root)
        shutil.make_archive(str(Path(__file__).with_name("released-stores")), "xztar", root)


if __name__ == "__main__":
    main()
