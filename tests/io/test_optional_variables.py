"""Symbols, offsets, size factors, spike-ins and the time unit, from input to result tables."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from click.testing import CliRunner

import tsde
from tests.support.tiny_study import COUNT_VALUES, build_counts, build_sheet, get_values
from tsde import InputError, StoreError
from tsde.cli.main import main
from tsde.execution.runner import import_study
from tsde.io.validation import validate_study
from tsde.store.study import StudyStore, compute_study_hash


@pytest.fixture
def full_study(small_tables):
    """A study that has every optional variable."""
    table, samples = small_tables
    rng = np.random.default_rng(0)
    lengths = table.assign(**{name: rng.uniform(900, 1100, 300) for name in samples["sample"]})
    table["gene_name"] = ["", *(f"Sym{i}" for i in range(1, 300))]
    samples["time"] = samples["time"].map("{:g} h".format)
    study = tsde.read(table, samples, lengths=lengths, spike_ins="gene29")
    return study.assign_coords(size_factor=("sample", rng.uniform(0.9, 1.1, 24)))


def test_optional_variables_are_unchanged_by_validation_and_storage(full_study, tmp_path):
    xr.testing.assert_identical(validate_study(full_study.transpose("sample", "gene")), full_study)
    store = StudyStore.from_directory(tmp_path)
    import_study(full_study, store)
    xr.testing.assert_identical(store.load_study(), full_study)
    assert set(store.read_sheet()) == set(full_study["sample"].coords)
    with xr.open_dataset(tmp_path / "study.zarr", engine="zarr") as dataset:
        assert {"symbol", "spike_in", "size_factor"} <= set(dataset.coords)


@pytest.mark.parametrize("name", ["offset", "size_factor", "spike_in", "time_unit"])
def test_store_rejects_study_with_changed_optional_variable(full_study, tmp_path, name):
    import_study(full_study, StudyStore.from_directory(tmp_path))
    if name == "time_unit":
        full_study.attrs[name] = "d"
    else:
        full_study[name] = full_study[name].copy(data=np.flip(full_study[name].to_numpy()))
    with pytest.raises(StoreError, match="other counts or samples"):
        import_study(full_study, StudyStore.from_directory(tmp_path))


@pytest.mark.parametrize(
    ("divisor", "hash_prefix"), [(1, "7c2f41b0c400346f"), (7, "31ef8d40b28f8dc7")]
)
def test_hash_without_optional_variables_matches_released_stores(divisor, hash_prefix):
    table = build_counts(values=np.arange(12).reshape(3, 4) / divisor)
    study = tsde.read(table, build_sheet(time=[0, 1.5, 0, 1.5], note=list("pqré")))
    assert compute_study_hash(study).startswith(hash_prefix)


def test_store_without_optional_variables_remains_compatible(tmp_path):
    legacy_study = tsde.read(build_counts(), build_sheet())
    store = StudyStore.from_directory(tmp_path / "plain")
    import_study(legacy_study, store)
    import_study(tsde.read(build_counts().assign(symbol=list("ABC")), build_sheet()), store)
    assert get_values(store.load_study(), "symbol") == list("ABC")

    columns = {
        name: ("sample", np.array(list("1122"), object)) for name in ("offset", "size_factor")
    }
    store = StudyStore.from_directory(tmp_path / "columns")
    import_study(legacy_study.assign_coords(columns), store)
    assert not store.has_variable("offset")
    assert set(store.read_sheet()) - set(legacy_study.coords) == {
        "offset_column",
        "size_factor_column",
    }


@pytest.mark.parametrize(
    ("modify_study", "message"),
    [
        (
            lambda study: study.assign(offset=study["offset"].where(study["gene"] != "gene007")),
            "`offset`",
        ),
        (
            lambda study: study.assign(
                offset=study["offset"][0].drop_vars(["gene", "symbol", "spike_in"])
            ),
            "`offset`",
        ),
        (lambda study: study.assign_coords(spike_in=study["symbol"]), "`spike_in`"),
        (lambda study: study.assign(size_factor=-study["size_factor"]), "not a positive number"),
    ],
)
def test_invalid_optional_variable_is_rejected(full_study, modify_study, message):
    with pytest.raises(InputError, match=message):
        validate_study(modify_study(full_study))


def test_anndata_round_trip_preserves_study(full_study, tmp_path):
    tsde.to_anndata(full_study).write_h5ad(tmp_path / "study.h5ad")
    xr.testing.assert_identical(tsde.read(tmp_path / "study.h5ad"), full_study)


def test_third_party_anndata_is_read_from_counts_layer():
    exported = tsde.to_anndata(tsde.read(build_counts(), build_sheet()))
    layers = {"counts": scipy.sparse.csr_matrix(exported.X), "offset": exported.X}
    data = anndata.AnnData(np.log1p(exported.X), exported.obs, exported.var, layers=layers)
    data.var["gene_symbols"] = list("ABC")
    study = tsde.read(data)
    assert (get_values(study, "counts"), get_values(study, "symbol")) == (COUNT_VALUES, list("ABC"))
    assert "offset" not in study
    assert get_values(tsde.read(data, build_sheet(time=[5, 6, 5, 6])), "time") == [5, 6, 5, 6]


def test_symbols_appear_in_terminal_table_and_anndata_output(full_study, write_file):
    def run_command(*arguments, exit_code=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    tsde.to_anndata(full_study).write_h5ad("in.h5ad")
    output = run_command("jtk", "in.h5ad", "--out", "run")
    table = pd.read_csv("run/jtk.tsv", sep="\t", index_col="gene")
    assert table["symbol"].fillna("").tolist() == get_values(
        full_study.sel(gene=table.index), "symbol"
    )
    assert table["symbol"].iloc[0] in output

    run_command("results", "run", "--out", "out.h5ad")
    var = anndata.read_h5ad("out.h5ad").var
    np.testing.assert_allclose(var["tau"][table.index], table["tau"], atol=1e-5)
    assert "left as it is" in run_command("results", "run", "--out", "out.h5ad", exit_code=1)


def test_names_outside_terminal_encoding_are_escaped(write_file):
    paths = (
        write_file("c", build_counts().assign(Länge=5).to_csv()),
        write_file("s", build_sheet().to_csv()),
    )
    result = CliRunner(charset="ascii").invoke(main, ["import", *paths, "--out", "run"])
    assert result.exit_code == 0
    assert "L\\xe4nge" in result.output


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("normalize", [np.log1p, lambda values: values - values.mean(axis=0)])
def test_counts_are_taken_from_raw_if_x_is_normalized(tmp_path, normalize, is_file):
    data = anndata.AnnData(
        scipy.sparse.csr_matrix(build_counts().T), build_counts().T[[]], build_counts()[[]]
    )
    data.var["gene_name"] = list("ABC")
    data.raw = data.copy()
    data = data[:, :2].copy()
    data.X = normalize(data.X.toarray())
    path = tmp_path / "study.h5ad"
    data.write_h5ad(path)
    study = tsde.read(path if is_file else data, build_sheet())
    assert (get_values(study, "counts"), get_values(study, "symbol")) == (COUNT_VALUES, list("ABC"))


def test_counts_in_x_are_preferred_to_logs_in_raw():
    data = anndata.AnnData(build_counts().T)
    data.raw = anndata.AnnData(np.log1p(build_counts().T))
    assert get_values(tsde.read(data, build_sheet()), "counts") == COUNT_VALUES
