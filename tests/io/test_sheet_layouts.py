"""Sample sheets from other tools and archives: dates, phrases, 0/1 columns and GEO."""

import gzip
import logging
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsde
from tests.support.tiny_study import COUNT_VALUES, build_counts, build_sheet, get_values
from tsde import InputError

DATE_FORMATS = "%Y%m%d", "%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d 00:00:00", "%d.%m.%Y", "%d-%b-%y"


@given(
    st.dates(date(2001, 1, 1), date(2050, 1, 1)),
    st.lists(st.integers(1, 900), min_size=3, max_size=3),
    st.sampled_from([*DATE_FORMATS, "%B %d, %Y"]),
)
def test_dates_are_days_since_the_first(origin, days, date_format):
    time_labels = [(origin + timedelta(day)).strftime(date_format) for day in [*days, 0]]
    study = tsde.read(build_counts(), build_sheet(time=time_labels))
    assert (get_values(study, "time"), study.attrs["time_unit"]) == ([*days, 0], "d")


@pytest.mark.parametrize(
    ("time_labels", "expected"),
    [
        (["23/11/2021", "04/01/2022"], 42),
        (["11/23/2021", "1/4/2022"], 42),
        (["2021-11-23T06:00", "2021-11-24 18:00"], 1.5),
    ],
)
def test_date_origin_is_logged(time_labels, expected, caplog):
    with caplog.at_level(logging.INFO, "tsde"):
        assert (
            get_values(tsde.read(build_counts(), build_sheet(time=time_labels * 2)), "time")
            == [0, expected] * 2
        )
    assert "Times are days since 2021-11-23" in caplog.text


@pytest.mark.parametrize(
    ("time_labels", "message"),
    [
        (["01/02/2024", "03/02/2024"] * 2, "row 1: .*2024-02-01 or 2024-01-02"),
        (["22-11-28", "23-01-09"] * 2, "may be 2028-11-22 or 2022-11-28"),
        (["211123", "211207", "220104", "211123"], "a date or a number"),
        (["20211123", "20211207", "20211341", "20220104"], "row 3: .*'20211341' is not one"),
    ],
)
def test_ambiguous_dates_are_rejected(time_labels, message):
    with pytest.raises(InputError, match=message):
        tsde.read(build_counts(), build_sheet(time=time_labels))


def test_date_components_are_joined_and_never_used_alone():
    date_sheet = build_sheet(year=[2021, 2022] * 2, month=[11, 1] * 2, day=[23, 4] * 2).drop(
        columns="time"
    )
    assert get_values(tsde.read(build_counts(), date_sheet), "time") == [0, 42] * 2
    with pytest.raises(InputError, match=r"--column time=year\+month\+day"):
        tsde.read(build_counts(), date_sheet, columns={"time": "month"})
    with pytest.raises(InputError, match="without its year"):
        tsde.read(build_counts(), date_sheet.drop(columns="year"))


@pytest.mark.parametrize(
    ("time_labels", "expected"),
    [
        ([r"12 weeks\, 6 hours after surgery", r"12 weeks\, 1 day after surgery"] * 2, [6, 24]),
        (["x 0.5h", "x 2h", "y 0.5h", "y 2h"], [0.5, 2]),
        (["harvest on day 3", "harvest on day 14"] * 2, [3, 14]),
        (["\u22122", "4"] * 2, [-2, 4]),
        (["Day\u22127", "0"] * 2, [-7, 0]),
        (["\u22122\xa0h", "4\xa0h"] * 2, [-2, 4]),
    ],
)
def test_times_are_parsed_from_phrases_and_typographic_signs(time_labels, expected):
    assert (
        get_values(tsde.read(build_counts(), build_sheet(time=time_labels)), "time") == expected * 2
    )


@pytest.mark.parametrize(
    "time_labels",
    [
        ["2 h before, fasted", "2 h after, fasted"],
        ["2 h before surgery, left", "6 h before surgery, left"],
        ["8 weeks, 6 hours", "9 weeks, 2 hours"],
    ],
)
def test_ambiguous_phrases_require_time_of_option(time_labels):
    with pytest.raises(InputError, match="--time-of") as error_info:
        tsde.read(build_counts(), build_sheet(time=time_labels * 2))
    assert "--stages" not in str(error_info.value)
    study = tsde.read(
        build_counts(),
        build_sheet(time=time_labels * 2),
        time_of={time_labels[0]: 0, time_labels[1]: 4},
    )
    assert get_values(study, "time") == [0, 4] * 2


@pytest.mark.parametrize(
    "time_labels",
    [
        ["0h", "6h", "6h recovery", "24h recovery"],
        ["0", "0", "1h 30min", "2h 30min"],
        ["0h", "0h", "24h + 2h washout", "24h + 6h washout"],
    ],
)
def test_phrases_that_modify_a_time_are_rejected(time_labels):
    with pytest.raises(InputError, match="--time-of"):
        tsde.read(build_counts(), build_sheet(time=time_labels))


def test_column_that_holds_times_is_suggested():
    age_sheet = build_sheet(age=["adult, 6 hours", "adult, 1 day"] * 2).drop(columns="time")
    with pytest.raises(InputError, match="--column time=age"):
        tsde.read(build_counts(), age_sheet)


def test_indicator_columns_are_conditions():
    flags = {"Control": [1, 0, 0, 0], "Treatment": [0, 1, 0, 0], "Heat shock": [0, 0, 1, 1]}
    indicator_sheet = build_sheet(**flags, passed=[1, 0, 1, 1], male=[0, 1, 0, 1]).drop(
        columns="condition"
    )
    expected = ["Control", "Treatment", "Heat shock", "Heat shock"]
    assert (
        get_values(tsde.read(build_counts(), indicator_sheet.drop(columns="passed")), "condition")
        == expected
    )
    with pytest.raises(InputError, match="could be the conditions"):
        tsde.read(build_counts(), indicator_sheet)


def test_row_in_every_indicator_is_a_shared_baseline():
    indicator_sheet = build_sheet(time=[0, 0, 1, 1], Control=[1, 1, 1, 0], Cold=[1, 1, 0, 1])
    study = tsde.read(build_counts(), indicator_sheet.drop(columns="condition"))
    assert get_values(study, "condition") == ["baseline", "baseline", "Control", "Cold"]


def test_repeated_headers_are_matched_in_order():
    names = ["ZT0", "ZT0", "ZT4", "ZT4"]
    rows = build_sheet(names, condition="liver", time=[0, 0, 4, 4], replicate=[1, 2, 1, 2])
    study = tsde.read(
        build_counts(names), rows, lengths=build_counts(names) * 0 + [100, 200, 400, 800]
    )
    assert get_values(study, "counts") == COUNT_VALUES
    assert get_values(study, "sample") == ["ZT0 #1", "ZT0 #2", "ZT4 #1", "ZT4 #2"]
    assert study["offset"].diff("sample").to_numpy() == pytest.approx(0.693, abs=1e-3)
    with pytest.raises(InputError, match="Give each column a unique name"):
        tsde.read(build_counts(names), rows.iloc[::-1])


def test_geo_series_matrix_is_a_sample_sheet(tmp_path):
    accessions = ["GSM1", "GSM2", "GSM3", "GSM4"]
    rows = [
        *[["!Series_summary", "A long, long header"]] * 200,
        ["!Sample_title", "a", "b", "c", "d"],
        ["!Sample_geo_accession", *accessions],
        ["!Sample_characteristics_ch1", "treatment: x", "treatment: x", "time: 0 h", "time: 6 h"],
        ["!Sample_characteristics_ch1", "time: 0 h", "time: 6 h", "treatment: y", "treatment: y"],
        ["!Sample_characteristics_ch1", *["treatment: DMSO"] * 4],
        ["!series_matrix_table_begin"],
    ]
    text = "".join(
        "\t".join([name, *(f'"{cell}"' for cell in cells)]) + "\n" for name, *cells in rows
    )
    path = Path(tmp_path, "GSE1_series_matrix.txt.gz")
    path.write_bytes(gzip.compress(text.encode()))
    study = tsde.read(build_counts(accessions), path)
    actual = pd.DataFrame(
        {name: get_values(study, name) for name in ("sample", "condition", "time")}
    )
    assert actual.to_dict() == build_sheet(accessions, time=[0, 6, 0, 6]).to_dict()
    assert get_values(study, "treatment_2") == ["DMSO"] * 4
    with pytest.raises(InputError, match="--column sample=title"):
        tsde.read(build_counts(), path)
