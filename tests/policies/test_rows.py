"""A policy from a log with every kind of column decides alike from rows, from `predict` and in ONNX."""

import json
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main

pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")

COLUMNS = {
    "observations": ["region", "store", "stock", "ordered_at", "stamp"],
    "categories": ["store"],
    "actions": ["offer", "discount"],
    "rewards": "profit",
}


def make_log(count=400):
    """The offer follows from a gap, a weekend and a region, and the discount from seconds of Unix time."""
    rng = np.random.default_rng(0)
    days, seconds = (
        pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D"),
        5 * rng.integers(12, size=count),
    )
    log = pd.DataFrame(
        {
            "note": rng.choice(["a, b", "007", "=1+1", "1.50"], count),
            "region": rng.choice(["North", "north ", "Süd", "NA"], count),
            "store": rng.choice([7, 12, 400], count),
            "stock": np.where(rng.random(count) < 0.3, np.nan, rng.integers(50, size=count)),
            "ordered_at": days.strftime("%d/%m/%Y"),
            "stamp": 1_700_000_000 + seconds,
            "profit": 1.0,
        }
    )
    offer = np.select(
        [log.stock.isna(), days.day_of_week > 4, log.region == "Süd"], ["count", "=rest", "bundle"], "none"
    )
    return log.assign(offer=offer, discount=seconds / 5 + rng.uniform(0, 0.2, count))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("shop"), make_log()
    log.to_csv(folder / "log.csv", index=False)
    agent = {"name": "bc", "hidden": [32], "learning_rate": 0.01}
    config = {"dataset": {"path": str(folder / "log.csv"), "columns": COLUMNS, "holdout": 0}, "agent": agent}
    for budget in (10, 900):
        bj.train(config, {"trainer.max_opts": budget}, out=folder / "run")
    return folder, log, bj.load_policy(folder / "run")


def test_it_learns_from_text_gaps_dates_and_large_numbers(trained):
    _, log, policy = trained
    decided = policy(log)
    assert (decided["offer"] == log.offer).mean() > 0.97 and np.abs(decided["discount"] - log.discount).mean() < 0.7


def test_columns_are_found_by_name_in_every_form_of_rows(trained):
    _, log, policy = trained
    log = log[:20]
    expected = policy(log)["offer"].tolist()
    typed = log.assign(
        ordered_at=pd.to_datetime(log.ordered_at, dayfirst=True),
        store=log.store.astype(float),
        region=log.region.str.upper(),
    )
    for rows in (log[log.columns[::-1]], pa.Table.from_pandas(log), log.to_dict("list"), log.to_dict("records"), typed):
        assert policy(rows)["offer"].tolist() == expected
    assert policy(log.iloc[3].to_dict())["offer"] == policy(log.iloc[3])["offer"] == expected[3]
    assert policy(log[:0])["offer"].shape == (0,)
    unseen = [policy(log.assign(region=name))["discount"].tolist() for name in ("East", "West")]
    assert unseen[0] == unseen[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns="stock"), "has no column 'stock'"),
        (lambda log: log.assign(stamp=None), "column 'stamp' is empty"),
        (lambda log: log.assign(region=""), "column 'region' is empty"),
        (lambda log: log.assign(ordered_at="soon"), "'soon', not a date"),
        (lambda log: np.zeros(5), "takes a mapping"),
    ],
)
def test_rows_that_it_cannot_read_are_refused(trained, change, message):
    with pytest.raises(bj.ConfigError, match=message):
        trained[2](change(trained[1]))


def test_predict_keeps_every_cell_and_makes_no_formula(trained):
    folder, log, policy = trained
    assert main(["predict", str(folder / "run"), str(folder / "log.csv"), "--out", "out.csv"]) == 0
    given, written = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in (folder / "log.csv", "out.csv"))
    assert written[given.columns].equals(given) and list(written.columns[-2:]) == ["action_offer", "action_discount"]
    assert written.action_offer.tolist() == [name.replace("=", "'=") for name in policy(log)["offer"]]
    log.to_parquet("log.parquet")
    for out in ("out.parquet", "from_parquet.csv"):
        assert main(["predict", str(folder / "run"), "log.parquet", "--out", out]) == 0
    assert pd.read_parquet("out.parquet").action_offer.tolist() == policy(log)["offer"].tolist()
    assert "'=1+1" in set(pd.read_csv("from_parquet.csv").note)

    log.assign(stamp=np.where(log.index == 300, None, log.stamp)).to_csv("gap.csv")
    before = Path("out.csv").read_bytes()
    assert main(["predict", str(folder / "run"), "gap.csv", "--out", "out.csv"]) == 2
    assert Path("out.csv").read_bytes() == before


def test_onnx_has_an_input_for_each_column(trained):
    (_, log, policy), runtime = trained, pytest.importorskip("onnxruntime")
    policy.export("policy.onnx")
    session = runtime.InferenceSession("policy.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == COLUMNS["observations"]
    feed = {
        "region": log.region.str.strip().to_numpy(object),
        "store": log.store.astype(str).to_numpy(object),
        "stock": log.stock.to_numpy(np.float32),
        "ordered_at": pd.to_datetime(log.ordered_at, dayfirst=True).to_numpy("datetime64[s]").astype(np.float64),
        "stamp": log.stamp.to_numpy(np.float64),
    }
    offer, discount = session.run(["action/offer", "action/discount"], feed)
    assert offer.tolist() == policy(log)["offer"].tolist()
    np.testing.assert_allclose(discount, policy(log)["discount"], atol=1e-3)
    for gap in (
        {"stamp": feed["stamp"] * np.nan},
        {"ordered_at": feed["stamp"] * np.nan},
        {"region": feed["region"] * 0},
    ):
        with pytest.raises(Exception, match="NaN"):
            session.run(None, feed | gap)
