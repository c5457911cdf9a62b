"""User-supplied size factors, offsets, lengths and spike-ins."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.tiny_study import build_counts, build_sheet, get_values
from tsde import InputError
from tsde.store.study import StudyStore

SIZE_FACTORS = [0.5, 1.25, 2, 0.1 + 0.2]
LOG_OFFSETS = np.array([[0.3, -0.1, -0.1, -0.1], [0, 0, 0, 0], [-1, 1, -0.5, 0.5]])


@pytest.mark.parametrize(
    "format_factors",
    [
        lambda factors: factors.to_csv(header=False),
        lambda factors: factors.to_csv(sep=";", decimal=",", header=["sizeFactor"]),
        lambda factors: factors.to_csv(sep=" ", index_label=False, header=["x"], quoting=2),
        lambda factors: pd.DataFrame({"reads": 9, "size_factor": factors}).to_csv(),
    ],
)
def test_size_factors_are_matched_by_sample_name(write_file, format_factors):
    path = write_file("f", format_factors(pd.Series(SIZE_FACTORS, list("abcd"))[::-1]))
    assert (
        get_values(tsde.read(build_counts(), build_sheet(), size_factors=path), "size_factor")
        == SIZE_FACTORS
    )


def test_size_factors_may_be_a_column_of_the_sheet_or_a_dict():
    factor_by_name = dict(zip("abcd", SIZE_FACTORS, strict=True))
    for study in (
        tsde.read(build_counts(), build_sheet(size_factor=SIZE_FACTORS)),
        tsde.read(build_counts(), build_sheet(sf=SIZE_FACTORS), columns={"size_factor": "sf"}),
        tsde.read(build_counts(), build_sheet(), size_factors=factor_by_name),
    ):
        assert get_values(study, "size_factor") == SIZE_FACTORS


def test_library_sizes_are_scaled_to_geometric_mean_one():
    study = tsde.read(build_counts(), build_sheet(size_factor=[1e7, 2e7, 4e7, 2e7]))
    np.testing.assert_allclose(study["size_factor"], [0.5, 1, 2, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1\nb,2\nc,3\n", "no row for 'd'"),
        ("s,f\na,1\nb,-0.2\nc,3\nd,1\n", "line 3: the size factor '-0.2' is not a positive"),
        ("a,1\nb,2\nc,3\nd,1\nb,4\n", "line 5: 'b' is listed again"),
        (",norm.factors\na,1\nb,1\nc,1\nd,1\n", "exclude the sequencing depth"),
    ],
)
def test_invalid_size_factors_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=f"^f.*{message}"):
        tsde.read(build_counts(), build_sheet(), size_factors=write_file("f", text))


def test_offsets_replace_size_factors_and_lengths_do_not():
    reversed_offsets = build_counts(values=LOG_OFFSETS).iloc[::-1, ::-1]
    offset_study = tsde.read(build_counts(), build_sheet(), offsets=reversed_offsets + 16)
    length_study = tsde.read(build_counts(), build_sheet(), lengths=1500 * np.exp(reversed_offsets))
    for study in offset_study, length_study:
        assert study["offset"].dtype == np.float32
        np.testing.assert_allclose(study["offset"], LOG_OFFSETS, atol=1e-6)
    assert get_values(offset_study, "size_factor") == [1] * 4
    assert "size_factor" not in length_study


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offsets": build_counts(values=np.exp(LOG_OFFSETS))}, "Give their natural logs"),
        ({"offsets": build_counts(values=LOG_OFFSETS + 1500)}, "as --lengths"),
        ({"lengths": build_counts(values=LOG_OFFSETS + 16)}, "as --offsets"),
        ({"lengths": build_counts(values=LOG_OFFSETS)}, "is negative"),
        ({"offsets": build_counts(values=LOG_OFFSETS)[:2]}, "no offsets for 'g3'"),
        ({"offsets": build_counts(values=LOG_OFFSETS).drop(columns="b")}, "no offsets for 'b'"),
        (
            {"offsets": build_counts(values=LOG_OFFSETS).replace(1, np.nan)},
            "'g3' in sample 'b' is missing",
        ),
        (
            {"offsets": build_counts(values=LOG_OFFSETS), "spike_ins": "g1"},
            "both set the samples' depths",
        ),
        ({"spike_ins": "ERCC-"}, "is not a file, and is a prefix of no gene id"),
        ({"spike_ins": "g"}, "every gene id"),
    ],
)
def test_invalid_normalization_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        tsde.read(build_counts(), build_sheet(), **options)


def test_spike_ins_match_id_prefix_list_or_file_but_not_symbol_prefix(write_file):
    table = (
        build_counts().set_axis(["ERCC-1", "ENSG2", "ERCC-3"]).assign(symbol=["", "ERCC1", "S3"])
    )
    path = write_file("mix", "number,id\n1,ERCC-1\n2,ERCC-3\n3,ERCC-9\n")
    for spike_ins in "ERCC", ["ERCC-1", "S3"], path:
        assert get_values(tsde.read(table, build_sheet(), spike_ins=spike_ins), "spike_in") == [
            True,
            False,
            True,
        ]


@pytest.mark.parametrize("has_input_study", [False, True])
def test_missing_stored_offsets_are_restored_or_reported(tmp_path, has_input_study):
    study = tsde.simulate(genes=40)[["counts"]]
    study["offset"] = study["counts"].copy(data=np.zeros(study["counts"].shape, np.float32))
    tsde.jtk(study, out=tmp_path)
    shutil.rmtree(tmp_path / "study.zarr" / "offset")
    if has_input_study:
        tsde.jtk(study, out=tmp_path)
        np.testing.assert_array_equal(
            StudyStore.from_directory(tmp_path).load_study()["offset"], study["offset"]
        )
    else:
        with pytest.raises(tsde.StoreError, match="offset"):
            tsde.dynb(tmp_path)
