"""The actions of `tsde simulate` and `demo`."""

import gzip
from typing import Any

import xarray as xr

from tsde import api
from tsde.cli.actions.analyze import analyze_study
from tsde.cli.actions.plots import write_report
from tsde.cli.display import print_message
from tsde.errors import StoreError
from tsde.io.formats.text_writer import encode_tsv
from tsde.io.study import extract_input_tables
from tsde.methods.registry import ANALYSIS_NAMES, get_settings_class
from tsde.store.directory import Directory, resolve_address

_DEMO_GENE_COUNT = 3000
_BEST_GENE_COUNT = 10


def write_simulation(out: str, **options: Any) -> xr.Dataset:
    study = api.simulate(**options)
    counts, sheet = extract_input_tables(study)
    truth = study[["differs", "kind", "family"]].to_dataframe().astype({"differs": int})
    contents = {
        "counts.tsv.gz": gzip.compress(encode_tsv(counts), compresslevel=4, mtime=0),
        "samples.tsv": encode_tsv(sheet),
        "truth.tsv": encode_tsv(truth.reset_index()),
    }
    directory = Directory(resolve_address(out))
    for name in set(contents) & set(directory.list_names()):
        if b"".join(directory.iterate_line_blocks(name)) != contents[name]:
            raise StoreError(
                f"{directory / name} holds other data, and was left as it is. Choose another "
                "directory."
            )
    for name, content in contents.items():
        directory.write_blocks(name, [content])
    print_message(
        f"Simulated {len(truth):,} genes, of which {truth['differs'].sum():,} differ: "
        f"{', '.join(contents)} in {out}."
    )
    return study


def write_demo(out: str) -> None:
    study = write_simulation(out, genes=_DEMO_GENE_COUNT)
    files = f"{out}/counts.tsv.gz", f"{out}/samples.tsv"
    for analysis_name in ANALYSIS_NAMES:
        print_message(f"\n$ tsde {analysis_name} {' '.join(files)} --out {out}")
        analyze_study(get_settings_class(analysis_name), files, out, {})
        table = api.results(out, analysis=analysis_name)
        has_hits = table["significant"].any()
        best_genes = table[table["significant"]] if has_hits else table.head(_BEST_GENE_COUNT)
        true_count = int(study["differs"].sel(gene=best_genes["gene"].to_numpy()).sum())
        noun = "calls" if has_hits else "best genes"
        print_message(
            f"\nAgainst the truth: {true_count} of the {len(best_genes)} {noun} are right."
        )
    print_message(
        "JTK calls only genes whose times change order. Most true genes here change in level."
    )
    print_message(f"\n$ tsde report {out}")
    write_report(out)
