"""CSV and Parquet tables, as people save them."""

import io
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.datasets.dataset import load_dataset
from border_jax.spaces.table import Column
from border_jax.table_files.reader import TableFile

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

CLEAN = """customer,day,stock,price,order,profit,note
ann,2026-01-01,1,2.5,hold,0.5,x
ann,2026-01-02,2,3.5,buy,-1,"a, b"
ann,2026-01-10,3,4.5,buy,2,y
bob,2026-01-01,7,1.25,sell,3,z
bob,2026-01-03,8,1.5,hold,4,z
"""
COLUMNS = {
    "observations": ["stock", "price"],
    "actions": "order",
    "rewards": "profit",
    "episode": "customer",
    "time": "day",
}
FRAME = pd.read_csv(io.StringIO(CLEAN))


def load(content, action_space=None, **columns):
    Path("log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(bj.DatasetConfig("log.csv", columns=COLUMNS | columns, action_space=action_space), None)


def test_rows_become_transitions_and_the_log_says_what_was_assumed(caplog):
    caplog.set_level("INFO")
    dataset = load(CLEAN)
    got = dataset.transitions()
    assert dataset.spec.action.to_env(got.action.astype(int)).tolist() == ["hold", "buy", "buy", "sell", "hold"]
    assert got.obs[:, 0].tolist() == [1, 2, 3, 7, 8] and got.next_obs[[0, 1, 3], 1].tolist() == [3.5, 4.5, 1.5]
    assert got.terminated.tolist() == [0, 0, 1, 0, 1] and got.first.tolist() == [1, 0, 0, 1, 0]
    assert "last row is terminal" in caplog.text and "Discrete(3) named buy, hold, sell" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(FRAME.to_csv(sep=";", decimal=",", index=False), id="semicolons and decimal commas"),
        pytest.param(FRAME.to_csv(sep=";", quoting=1), id="semicolons, quotes and an index"),
        pytest.param(FRAME.to_csv(sep="\t", index=False), id="tabs"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="a byte-order mark and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r").rstrip(), id="CR and no last newline"),
        pytest.param(
            CLEAN.replace("stock,price", " Stock , PRICE").replace("4.5,buy", "4.5, Buy "), id="case and spaces"
        ),
        pytest.param(CLEAN.replace("\nbob", "\n\n,,,,,,\n  \nbob") + "\n\n", id="empty rows"),
        pytest.param("\ufeffOrders, 2026\n\nstock report;v2\n" + CLEAN, id="a title"),
        pytest.param("sep=;\n" + FRAME.to_csv(sep=";"), id="Excel's line for the delimiter"),
        pytest.param(CLEAN.replace("a, b", "a\nb"), id="a newline in a cell"),
        pytest.param(CLEAN.encode().replace(b",x", b",\xe9"), id="Latin-1 in a column that is not read"),
        pytest.param(FRAME.to_parquet(), id="Parquet"),
        pytest.param(
            FRAME.astype({"order": "category", "day": "datetime64[s]", "stock": "int8"}).to_parquet(), id="types"
        ),
    ],
)
def test_a_file_as_people_save_it_gives_what_a_clean_one_does(content):
    dataset, clean = load(content), load(CLEAN)
    assert (dataset.digest(), dataset.spec) == (clean.digest(), clean.spec)


@given(st.permutations(range(5)))
def test_the_order_of_rows_does_not_matter_with_a_time(order):
    assert load(FRAME.iloc[order].to_csv()).digest() == load(CLEAN).digest()


def test_interleaved_episodes_keep_their_own_order_without_one():
    assert load(FRAME.iloc[[3, 0, 1, 4, 2]].to_csv(), time=None).digest() == load(CLEAN).digest()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace(",-1,", ",,"), {}, "column 'profit' is empty in row 3"),
        (
            "title\n" + CLEAN.replace("\nbob", "\n\n \nbob").replace(",4,", ",n/a,"),
            {},
            "column 'profit' is 'n/a', a missing value, in row 11",
        ),
        (CLEAN.replace("3.5", "cheap"), {}, "'price' is 'cheap', not a number, in row 3; if its values are names"),
        (CLEAN.replace(",y", ',"12 inch'), {}, "row 4 has a quote that is not closed"),
        (CLEAN.replace(",x", ',"12 inch').replace('"a, b"', "a").replace(",z", ',"9 inch', 1), {}, "row 2 has a quote"),
        (CLEAN.replace(",x", ',"12').replace('"a, b"', "a").replace(",z", ',9"', 1), {}, "row 2 has a quote"),
        (CLEAN + CLEAN.splitlines()[2], {}, "rows 3 and 7 have the same episode and the same 'day'"),
        (CLEAN.replace("bob", "Ann"), {}, "has both 'ann' and 'Ann'"),
        (FRAME.assign(day=["09/03/2024", *["01/02/2024"] * 4]).to_csv(), {}, "day and month cannot be told apart"),
        (
            FRAME.assign(price=1, profit=["950", "2.246", "-1.237", "1", "2"]).to_csv(sep=";"),
            {},
            "'2.246' in row 3, whose mark",
        ),
        (FRAME.assign(price=[[]] * 5).to_parquet(), {}, "not a list of numbers as long as the others, in row 1"),
        (CLEAN.replace("3.5", "1e39"), {}, "infinite in float32, in row 3"),
        (CLEAN.replace("sell", ""), {}, "column 'order' is empty in row 5"),
        (
            CLEAN.replace(",1,2.5", ",one,2.5"),
            {"actions": "stock", "observations": "price"},
            "'stock' is 'one', not a number, in row 2",
        ),
        (CLEAN.replace("2026-01-03", "soon"), {}, "column 'day' is 'soon', not a date, in row 6"),
        (CLEAN.replace(",y", ",y,more"), {}, "row 4 has 8 cells, but the header 7"),
        (CLEAN.replace("price", "prize"), {}, "has no column 'price'; did you mean 'prize'"),
        (CLEAN.replace("note", "price"), {}, "has 2 columns named 'price'"),
        (CLEAN.partition("\n")[0] + "\n", {}, "has no rows"),
        ("", {}, "is empty"),
        (CLEAN.encode("utf-16"), {}, "CSV in UTF-8"),
        (FRAME.to_parquet()[:-20], {}, "cut off"),
        (FRAME.to_csv(sep=";").replace("3.5", "3,5"), {}, "'price' is '3,5', not a number, in row 3"),
        (FRAME.assign(profit=[1, 2, None, 4, 5]).to_parquet(), {}, "column 'profit' is empty in row 3"),
        (CLEAN, {"terminals": "stock"}, "is neither 0 nor 1 in column 'stock', row 3"),
        (
            CLEAN,
            {"action_space": {"discrete": ["hold", "buy", "sel"]}},
            r"'sell', an unknown action \(did you mean 'sel'\?\), in row 5",
        ),
        (
            CLEAN,
            {"actions": "stock", "action_space": {"discrete": 8}},
            "outside the env's space in column 'stock', row 6",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_table_is_refused_with_the_column_and_the_row(content, options, message):
    with pytest.raises(bj.ConfigError, match=f"log.csv: .*{message}"):
        load(content, **options)


def test_flags_masks_successors_and_lists():
    frame = FRAME.assign(
        done=["no", "no", "YES", "no", "no"], a=True, b=[1, 1, 1, 0, 1], c=[0, 0, 0, 1, 0], later=FRAME.stock + 1
    )
    options = {
        "terminals": "done",
        "action_masks": ["a", "b", "c"],
        "action_space": {"discrete": ["buy", "hold", "sell"]},
    }
    got = load(frame.to_csv(), **options).transitions()
    assert got.terminated.tolist() == [0, 0, 1, 0] and got.next_obs["@mask"][3].tolist() == [1, 1, 0]
    got = load(frame.to_csv(), observations="stock", next_observations="later", terminals="done").transitions()
    assert got.next_obs.ravel().tolist() == [2, 3, 4, 8, 9] and got.first.tolist() == [1, 0, 0, 1, 0]
    listed = FRAME.assign(both=FRAME[["stock", "price"]].to_numpy().tolist())
    assert load(listed.to_parquet(), observations="both").digest() == load(CLEAN).digest()


@pytest.mark.parametrize(
    ("actions", "space", "expected"),
    [
        ("stock", None, "Discrete(5) named 1, 2, 3, 7, 8"),
        ("stock", {"discrete": [8, 7, 3, 2, 1, 0]}, "Discrete(6) named 8, 7, 3, 2, 1, 0"),
        ("price", None, "Box[1] within 1.25..4.5"),
        ("stock", {"low": 0, "high": 10}, "Box[1] within 0..10"),
        (["stock", "stock"], {"discrete": [9, 10]}, "MultiDiscrete([9, 10])"),
    ],
)
def test_the_action_space_is_inferred_or_given(actions, space, expected):
    dataset = load(CLEAN, space, actions=actions)
    action = dataset.spec.action
    assert str(action) == expected
    np.testing.assert_allclose(
        action.to_env(dataset.transitions().action.astype(action.zeros().dtype)).ravel(),
        np.ravel(FRAME[actions]),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (CLEAN.replace("sell", "NaN"), {}, "'order' is 'NaN', an unknown action"),
        (CLEAN.replace("bob", "NaN"), {}, "'customer' is 'NaN', a missing value, in row 5"),
        (FRAME.assign(a=1, b=1, c=1).to_csv(), {"action_masks": list("abc")}, "in the order of the masks"),
    ],
    ids=["an action", "an episode", "masks"],
)
def test_what_could_be_misread_is_refused(content, columns, message):
    with pytest.raises(bj.ConfigError, match=message):
        load(content, **columns)


def test_only_its_column_ends_an_episode_and_a_listed_action_may_have_any_name():
    frame = FRAME.assign(later=FRAME.stock + 1.001).replace("sell", "NA")
    got = load(frame.to_csv(), {"discrete": ["NA", "buy", "hold"]}, observations="stock", next_observations="later")
    assert got.transitions().first.tolist() == [1, 0, 0, 1, 0] and got.transitions().action[3] == 0


def test_an_accent_is_the_same_action_however_it_is_encoded():
    got = load(CLEAN.replace("buy", "achete\u0301", 1).replace("buy", "achet\u00e9"))
    assert got.spec.action.size == 3 and got.transitions().action[1] == 0


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["950", "2.246", "-1.237", "1.000.000", "0"], ";", [950, 2246, -1237, 1e6, 0]),
        (["950", "2.246,5", "-1,25", "1", "0"], ";", [950, 2246.5, -1.25, 1, 0]),
        (["$1.14", "$1,016", "-$3", "$0", "2"], ",", [1.14, 1016, -3, 0, 2]),
        (["4.3%", "5 %", "0%", "1%", "2%"], ",", [4.3, 5, 0, 1, 2]),
        (["1,016", "20", "3", "4", "5"], ",", [1016, 20, 3, 4, 5]),
        (["1 200,5 €", "\N{MINUS SIGN}3 €", "0 €", "1 €", "2 €"], "\t", [1200.5, -3, 0, 1, 2]),
    ],
)
def test_numbers_are_read_as_they_were_meant(cells, separator, expected):
    content = FRAME.assign(profit=cells, order=cells).to_csv(sep=separator)
    dataset = load(content, {"low": -2000, "high": 2e6})
    assert dataset.transitions().reward.tolist() == pytest.approx(expected)
    assert dataset.spec.action.to_env(dataset.transitions().action).ravel() == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    "days",
    [
        ["31/12/2025", "02/01/2026", "10/01/2026", "1/1/2026", "3/1/2026"],
        ["12/31/25 9:00 PM", "01/02/26 9:00 AM", "1/2/26 1:00 PM", "1/1/26", "1/3/26"],
        ["12.2023", "07.2024", "01.2025", "11.2023", "02.2024"],
        ["2024-10-27 03:40:00 UTC", "2024-10-27T06:00+02:00", "2024-10-28", "2024-01-01", "2024-01-02"],
        ["9 Dec 2025", "Jan 2, 2026", "10 Feb 2026", "1 Jan 2026", "3 Jan 2026"],
        [1_700_000_000_000_000_000 + later for later in (1, 2, 3, 1, 2)],
    ],
    ids=lambda days: str(days[0]),
)
def test_times_order_an_episode_however_they_are_written(days):
    assert load(FRAME.assign(day=days)[::-1].to_csv()).digest() == load(CLEAN).digest()


def test_other_spellings_are_one_value():
    content = FRAME.assign(customer=["7", "7.0", "7", "8", "8.00"], order=["yes", "Yes", "true", "1", "no"]).to_csv()
    dataset = load(content)
    assert dataset.transitions().first.tolist() == [1, 0, 0, 1, 0] and dataset.transitions().action.tolist() == [
        1
    ] * 4 + [0]
    truths = FRAME.assign(order=[True, False, True, True, False])
    assert load(truths.to_csv()).spec == load(truths.to_parquet()).spec
    assert load(FRAME.assign(order=[5, 10, 5, 5, 10]).to_csv(), {"discrete": ["5", "10"]}).spec.action.names == (
        "5",
        "10",
    )


def test_a_few_prices_are_choices_and_rows_with_no_episode_are_separate():
    dataset = load(pd.concat([FRAME] * 4).assign(order=[9.99, 14.5] * 10).to_csv(), episode=None, time=None)
    assert dataset.spec.action.names == (9.99, 14.5) and dataset.transitions().terminated.all()


def test_rows_of_spaces_make_no_more_batches_and_keep_the_rows_numbers():
    Path("log.csv").write_text(CLEAN.replace("\nbob", "\n" + " \n" * 20_000 + "bob", 1))
    ((_, numbers),) = TableFile(Path("log.csv"), ["stock"]).batches()
    assert numbers.tolist() == [2, 3, 4, 20_005, 20_006]


def test_ids_are_refused_by_name_and_a_stored_run_keeps_its_reading():
    many = pd.DataFrame({"stock": [f"u{i}" for i in range(3000)], "price": 1, "order": "buy", "profit": 0})
    with pytest.raises(bj.ConfigError, match="'stock' has 3,000 different values"):
        load(many.to_csv(), episode=None, time=None)
    spec = load(CLEAN).spec
    Path("log.csv").write_text(FRAME.assign(price=1, profit=[950, 2.246, 1, 1, 1]).to_csv(sep=";"))
    config = bj.DatasetConfig("log.csv", columns=COLUMNS | {"episode": None, "time": None})
    old = load_dataset(config, spec, version=2).transitions()
    assert old.reward[1] == pytest.approx(2.246) and old.first.tolist() == [1, 0, 0, 0, 0]


@given(st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)))
def test_a_date_gives_the_calendars_cycles(moment):
    seconds = np.array([[(moment.replace(microsecond=0) - datetime(1970, 1, 1)).total_seconds()]])
    waves = np.ravel(Column("day", "date", has_hours=True).flags(seconds, np))
    turns = np.arctan2(waves[::2], waves[1::2]) / (2 * np.pi)
    of_day = (moment.hour * 3600 + moment.minute * 60 + moment.second) / 86_400
    expected = [of_day, (moment.weekday() - 3 + of_day) / 7, (moment.day - 1) / 31, moment.timetuple().tm_yday / 365]
    assert (np.abs((turns - expected + 0.5) % 1 - 0.5) < [1e-4, 1e-4, 1e-4, 0.01]).all()
