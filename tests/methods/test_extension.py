"""The extension points of docs/developing.md work: a new method, hypothesis or stored variable."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import tsde
from tsde.execution.request import create_request
from tsde.methods.base import ChunkResult
from tsde.methods.dynb import fitting, method
from tsde.methods.dynb.gene_sample import GeneSample, merge_gene_samples
from tsde.methods.jtk.method import JtkMethod
from tsde.methods.stages import Artifacts
from tsde.stats.covariance import Constant, KernelComponent
from tsde.stats.hypotheses import build_main_hypothesis
from tsde.store.schema import VariableSpec
from tsde.summary.opening import open_results

NEW_VARIABLE = VariableSpec(
    "max_count", ("gene",), "float32", "Largest count.", first_schema_version=2
)


def edit_chunk_results(monkeypatch, edit_values):
    fit_chunk = JtkMethod.fit_chunk

    def fit_and_edit(self, chunk, artifacts):
        return ChunkResult(edit_values(dict(fit_chunk(self, chunk, artifacts).gene_values), chunk))

    monkeypatch.setattr(JtkMethod, "fit_chunk", fit_and_edit)


def add_max_count(values, chunk):
    return values | {"max_count": chunk.counts.max(axis=1)}


def declare_new_variable(monkeypatch):
    monkeypatch.setattr(JtkMethod, "variables", (*JtkMethod.variables, NEW_VARIABLE))
    edit_chunk_results(monkeypatch, add_max_count)


def test_method_runs_on_arrays_without_a_store(small_study):
    plan = create_request("jtk", small_study).plan.tissue_plans[0]
    counts = small_study["counts"].to_numpy()[:, plan.design.sample_indices]
    chunks = [
        SimpleNamespace(counts=block, offset_factors=None, spike_in_mask=None)
        for block in np.array_split(counts, 3)
    ]
    artifacts = Artifacts(plan.design, plan.library_names)
    for stage in plan.method.get_stages():
        artifacts = stage.compute_artifacts(lambda: iter(chunks), artifacts)
    results = [plan.method.fit_chunk(chunk, artifacts).gene_values for chunk in chunks]
    pvalues = np.hstack([values["pvalue"] for values in results])
    assert np.array_equal(pvalues, tsde.jtk(small_study)["pvalue"], equal_nan=True)


def test_new_variable_is_stored(small_study, monkeypatch):
    declare_new_variable(monkeypatch)
    fit = tsde.jtk(small_study)
    assert fit.attrs["schema_version"] == 2
    assert np.array_equal(fit["max_count"], small_study["counts"].max("sample"))


def test_new_variable_is_absent_from_older_analysis(small_study, tmp_path, monkeypatch):
    expected_table = tsde.results(tsde.jtk(small_study, out=tmp_path, chunk_size=100))
    declare_new_variable(monkeypatch)
    results = open_results(tmp_path)
    assert not results.has_variable("max_count")
    assert np.isnan(results.tissues[""]["max_count"]).sum() == small_study.sizes["gene"]

    (tmp_path / "study.zarr/jtk/status/c/1").unlink()
    fit = tsde.jtk(tmp_path)
    assert "max_count" not in fit
    assert_frame_equal(tsde.results(fit), expected_table)


def test_undeclared_result_raises(small_study, monkeypatch):
    edit_chunk_results(monkeypatch, add_max_count)
    with pytest.raises(ValueError, match=r"does not declare \['max_count'\]"):
        tsde.jtk(small_study)


def test_missing_result_raises(small_study, monkeypatch):
    edit_chunk_results(monkeypatch, lambda values, _: {"status": values["status"]})
    with pytest.raises(ValueError, match=r"lacks .*'tau'"):
        tsde.jtk(small_study)


def test_programming_error_is_not_reported_as_damage(small_study, monkeypatch):
    edit_chunk_results(monkeypatch, lambda values, _: values | {"tau": np.zeros((7, 7, 7))})
    with pytest.raises((ValueError, IndexError)) as error:
        tsde.jtk(small_study)
    assert not isinstance(error.value, tsde.TsdeError)


def test_new_hypothesis_gets_its_own_columns(monkeypatch):
    def list_hypotheses(design):
        main = build_main_hypothesis(design)
        components = tuple(KernelComponent(sd, Constant()) for sd in (0.25, 0.6, 1.6))
        return [
            replace(
                main, name="level", tested_term=replace(main.tested_term, components=components)
            )
        ]

    for module in fitting, method:
        monkeypatch.setattr(module, "list_secondary_hypotheses", list_hypotheses)
    study = tsde.simulate(genes=90, times=(0, 4, 12, 24), differing=0, seed=2)
    rng = np.random.default_rng(0)
    is_treated = (study["condition"] == "treated").to_numpy()
    crossing = np.where(study["time"] < 10, 3, 1 / 3)
    study["counts"][:5] = rng.poisson(np.where(is_treated, 1600, 400), (5, len(is_treated)))
    study["counts"][5:10] = rng.poisson(400 * crossing ** (is_treated - 0.5), (5, len(crossing)))

    table = tsde.results(tsde.dynb(study, draws=0)).set_index("gene").sort_index()
    assert table["significant"][:10].all()
    assert table["significant_level"][:5].all()
    assert (table["log10_bf_level"][5:10] < 1).all()
    assert table["max_log2fc_level"][:5].to_numpy() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("chunk_count", [1, 7, 40])
def test_training_genes_do_not_depend_on_chunking(chunk_count):
    gene_hashes = np.random.default_rng(0).permutation(200).astype(np.uint64)
    partials = (
        GeneSample(hashes, hashes[:, None] * 2.0, hashes[:, None] * 3.0)
        for hashes in np.array_split(gene_hashes, chunk_count)
    )
    genes = merge_gene_samples(partials, 30)
    assert genes.counts[:, 0].tolist() == list(range(0, 60, 2))
    assert genes.offset_factors[:, 0].tolist() == list(range(0, 90, 3))
