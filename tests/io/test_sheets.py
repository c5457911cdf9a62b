"""Parsing of the times, labels and headers in sample sheets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsde
from tests.support.tiny_study import COUNT_VALUES, build_counts, build_sheet, get_values
from tsde import InputError


@pytest.mark.parametrize(
    ("time_labels", "expected_times", "expected_unit"),
    [
        (["30min", "2 hours", "1d", "ZT4"], [0.5, 2, 24, 4], "h"),
        (["0", "20m", "1 h", "66 min."], [0, 0.333333333, 1, 1.1], "h"),
        (["day 10", "D2", "1 week", "3dpi"], [10, 2, 7, 3], "d"),
        (["-1,5 h", "0h", "T4h", "2 H"], [-1.5, 0, 4, 2], "h"),
        (["Day-1", "Day-3", "Day-7", "0"], [1, 3, 7, 0], "d"),
        (["day-1", "day1", "day 2", "day3"], [-1, 1, 2, 3], "d"),
        (["0,5", "1", "2", "10"], [0.5, 1, 2, 10], None),
    ],
)
def test_times_are_converted_to_common_unit(time_labels, expected_times, expected_unit):
    study = tsde.read(build_counts(), build_sheet(time=time_labels))
    assert (get_values(study, "time"), study.attrs.get("time_unit")) == (
        expected_times,
        expected_unit,
    )


@given(st.lists(st.integers(0, 400), min_size=3, max_size=3), st.permutations(range(3)))
def test_time_is_independent_of_input_unit(quarter_hours, order):
    formatters = [
        lambda hours: f"{hours * 60:g} min",
        lambda hours: f"{hours:g}hrs",
        lambda hours: f"{hours * 3600:g}s",
    ]
    hours = [quarter / 4 for quarter in quarter_hours]
    time_labels = [formatters[i](time) for i, time in zip(order, hours, strict=True)]
    assert get_values(tsde.read(build_counts(), build_sheet(time=["0", *time_labels])), "time") == [
        0,
        *hours,
    ]


@pytest.mark.parametrize(
    ("time_labels", "message"),
    [
        (["early", "late"] * 2, "'early' is not a number.*--stages"),
        (["1h", "2"] * 2, "row 2: the time '2' has no unit"),
        (["1d", "2m"] * 2, "minutes or months"),
        (["ZT0", "CT4"] * 2, "both ZT and CT"),
    ],
)
def test_ambiguous_times_are_rejected(time_labels, message):
    with pytest.raises(InputError, match=message):
        tsde.read(build_counts(), build_sheet(time=time_labels))


def test_time_of_overrides_label():
    study = tsde.read(
        build_counts(), build_sheet(time=["Control", "2h"] * 2), time_of={"control": "-30min"}
    )
    assert get_values(study, "time") == [-0.5, 2, -0.5, 2]


def test_unit_column_is_applied():
    study = tsde.read(build_counts(), build_sheet(time=[30, 1, 30, 1], unit=["min", "hours"] * 2))
    assert get_values(study, "time") == [0.5, 1, 0.5, 1]


@pytest.mark.parametrize("variant", ["Wild type", "wild-type", "wild_type.", "\uff57ild  type"])
def test_variant_spelling_of_condition_is_rejected(variant):
    with pytest.raises(InputError, match="row 2: the condition is spelled"):
        tsde.read(build_counts(), build_sheet(condition=["wild type", variant, "ko", "ko"]))


def test_conditions_are_distinguished_by_sign_but_not_by_whitespace():
    study = tsde.read(build_counts(), build_sheet(condition=["Tet", "Tet ", "Tet-", "Tet+"]))
    assert get_values(study, "condition") == ["Tet", "Tet", "Tet-", "Tet+"]


def test_composed_and_decomposed_accents_are_equivalent():
    samples = build_sheet(["e\u0301", "b", "c", "d"], condition=["f\xe9d", "fe\u0301d", "y", "y"])
    study = tsde.read(build_counts("\xe9bcd"), samples)
    assert get_values(study, "condition") == ["f\xe9d", "f\xe9d", "y", "y"]


def test_conventional_headers_are_detected():
    header_by_role = {"sample": "Sample ID", "condition": "Genotype", "time": "Time (h)"}
    study = tsde.read(
        build_counts(), build_sheet(strain="B6").rename(columns=header_by_role).iloc[:, ::-1]
    )
    assert (get_values(study, "condition"), get_values(study, "time")) == (
        list("xxyy"),
        [0, 1, 0, 1],
    )


def test_default_condition_requires_no_candidate_column():
    conditionless_sheet = build_sheet().drop(columns="condition")
    assert get_values(tsde.read(build_counts(), conditionless_sheet), "condition") == ["all"] * 4
    diet_sheet = conditionless_sheet.assign(strain="B6", diet=list("xxyy"))
    with pytest.raises(InputError, match="--column condition=diet"):
        tsde.read(build_counts(), diet_sheet)
    assert set(
        get_values(tsde.read(build_counts(), diet_sheet, columns={"condition": ""}), "condition")
    ) == {"all"}


def test_error_suggests_joined_sample_columns():
    table = build_counts(["P1_T1.bam", "P1_T2.bam", "P2_T1.bam", "P2_T2.bam"])
    tag_sheet = build_sheet(
        ["one", "two", "three", "four"], tag=["T1", "T2"] * 2, pool=["P1"] * 2 + ["P2"] * 2
    )
    with pytest.raises(InputError, match=r"--column sample=pool\+tag"):
        tsde.read(table, tag_sheet)
    assert (
        get_values(tsde.read(table, tag_sheet, columns={"sample": "pool+tag"}), "counts")
        == COUNT_VALUES
    )


def test_unmatched_row_is_dropped_unless_a_column_is_unlisted(write_file, caplog):
    path = write_file("s", build_sheet().to_csv(index=False) + "lost,y,\n# redo in May\n")
    assert get_values(tsde.read(build_counts().assign(Length=5), path), "sample") == list("abcd")
    assert "left out: 'lost'" in caplog.text
    with pytest.raises(InputError, match="Did you mean 'last'"):
        tsde.read(build_counts().assign(last=5), path)


def test_capital_m_with_hours_is_ambiguous():
    with pytest.raises(InputError, match="minutes or months"):
        tsde.read(build_counts(), build_sheet(time=["6h", "1M"] * 2))


def test_counts_in_an_unknown_home_directory_are_rejected():
    with pytest.raises(InputError, match="no user's home directory"):
        tsde.read("~no-such-user/counts.tsv", build_sheet())
