"""Runs that release 0.2.0 stopped, against what it made of them five steps later."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from tests.support.runs import saved_arrays

ARCHIVES = sorted((Path(__file__).parent.parent / "fixtures/stopped_runs/format_2").glob("*.zip"))

MAY_DIFFER = {
    "flashsac_hindsight": "models",  # its rewards' scale now follows the goals that it learns from
    "nnx": ".*linear_bias",  # before BatchNorm its gradient is rounding noise, which Adam magnifies
}


def acts_as_it_did(folder):
    expected = np.load("expected.npz")
    parts = {name.partition("/")[2]: expected[name] for name in expected if name.startswith("observations/")}
    actions = bj.load_policy(folder, "last")(parts.get("", parts), action_mask=expected.get("mask"))
    return (
        np.allclose(actions, expected["actions"], atol=1e-5)
        if actions.dtype.kind == "f"
        else (np.array_equal(actions, expected["actions"]))
    )


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_the_same_call_continues_it_as_that_release_would_have(archive, caplog):
    zipfile.ZipFile(archive).extractall()
    call, folders = json.loads(Path("call.json").read_text()).values()
    assert acts_as_it_did(folders[0])

    call["overrides"] = call.get("overrides", {}) | {"trainer.max_opts": 36}
    (bj.sweep if "grid" in call else bj.train)(**call)
    assert "did not come back" not in caplog.text
    for folder in folders:
        ours, theirs = saved_arrays(folder), saved_arrays(f"continued/{folder}")
        assert theirs.keys() <= ours.keys()
        for name, array in theirs.items():  # another CPU rounds differently
            if not re.match(MAY_DIFFER.get(archive.stem, "$"), name):
                np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=1e-5, err_msg=name, strict=True)
