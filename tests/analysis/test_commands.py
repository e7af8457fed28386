import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from border_jax.analysis.escaping import markdown_text

AWKWARD = '=a,"b" [c] $d_e$ 5% |*f*\x1b'
SCORES = [1, 2, 4, 8, 16, 32, 64, 1000]


def test_scalars_prints_what_tensorboard_reads(cli, write_log):
    for folder in ("logs", "logs/seed_10", "logs/seed_2"):
        write_log(folder, 1 / 3)
    result = cli("scalars", "logs", "--tag", "eval_reward")
    assert result.out.startswith("run,tag,step,value,wall_time\n")
    assert [(row["run"], int(row["step"]), float(row["value"]), float(row["wall_time"])) for row in result.rows] == [
        (run, event.step, event.value, event.wall_time)
        for run in (".", "seed_2", "seed_10")
        for event in EventAccumulator(f"logs/{run}").Reload().Scalars("eval_reward")
    ]
    assert len(cli("scalars", "logs").rows) == 12


@pytest.mark.parametrize(
    ("command", "tag_option"),
    [(["scalars"], "--tag"), (["table"], "--y"), (["plot", "--out", "a.png"], "--x")],
)
def test_bad_input_exits_2_and_lists_what_is_there(cli, write_log, command, tag_option):
    write_log("logs", 1)
    Path("other/notes").mkdir(parents=True)
    for arguments, message in [
        (["logs", tag_option, "nope"], "the tags are: env_steps, eval_reward"),
        (["other"], "no TensorBoard scalars in or under other; it holds notes"),
        (["absent"], "absent does not exist"),
        ([str(next(Path("logs").iterdir()))], "is a file; give its folder"),
    ]:
        result = cli(*command, *arguments)
        assert (result.status, result.out) == (2, "")
        assert message in result.err
    assert not Path("a.png").exists()


def test_the_mean_interval_is_students(cli, write_run):
    write_run("a", dict(enumerate(SCORES)))
    (row,) = cli("table", "a", "--format", "csv").rows
    expected = np.mean(SCORES), *stats.ttest_1samp(SCORES, 0).confidence_interval()
    np.testing.assert_allclose([float(row[key]) for key in ("mean", "ci_low", "ci_high")], expected)


def test_the_iqm_interval_is_a_repeatable_bootstrap(cli, write_run):
    write_run("a", dict(enumerate(SCORES)))
    (row,) = cli("table", "a", "--format", "csv", "--stat", "iqm").rows
    assert float(row["iqm"]) == (4 + 8 + 16 + 32) / 4
    resampled = np.sort(np.random.default_rng(1).choice(SCORES, (100_000, 8)))[:, 2:6].mean(axis=1)
    widening = np.sqrt(8 / 7) * stats.t.ppf(0.975, 7) / stats.norm.ppf(0.975)
    for key, level in (("ci_low", 0.025), ("ci_high", 0.975)):
        below, above = 15 + widening * (np.quantile(resampled, [level - 0.005, level + 0.005]) - 15)
        assert below - 1e-9 <= float(row[key]) <= above + 1e-9
    assert cli("table", "a", "--format", "csv", "--stat", "iqm").rows == [row]


@pytest.mark.parametrize("stat", ["mean", "iqm"])
def test_equal_scores_one_seed_and_nan(cli, write_run, stat):
    write_run("runs/equal", {0: 500, 1: 500})
    write_run("runs/lone", {0: -0.012345}, tau=1)
    write_run("runs/nan", {0: 1, 1: np.nan}, tau=2)
    lines = cli("table", "runs", "--stat", stat).out.splitlines()[2:]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] == [
        ["equal", "2", "500.0", "[500.0, 500.0]"],
        ["lone", "1", "-0.01235", "n/a"],
        ["nan", "2", "nan", "n/a"],
    ]


def test_names_stay_text_in_csv_latex_and_errors(cli, write_log):
    write_log(Path("logs", AWKWARD), -1, tag=AWKWARD)
    in_csv = "'" + AWKWARD.replace("\x1b", r"\x1b")
    row = cli("scalars", "logs", "--tag", AWKWARD).rows[-1]
    assert (row["run"], row["tag"], row["value"]) == (in_csv, in_csv, "-1.0")
    (row,) = cli("table", "logs", "--y", AWKWARD, "--format", "csv").rows
    assert list(row.values()) == [in_csv, in_csv, "1", "-1.0", "", ""]
    in_latex = r"=a,\texttt{\char34}b\texttt{\char34} {[}c{]} \$d\_e\$ 5\% \textbar{}{*}f{*}\textbackslash{}x1b"
    latex = cli("table", "logs", "--y", AWKWARD, "--format", "latex").out
    assert latex.count(in_latex) == 2
    assert in_latex + r" & 1 & $-1.000$ & n/a \\" in " ".join(latex.split())
    assert in_csv[1:] in cli("table", "logs").err


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab1 _*`[]()<>!&;#|$~\\", min_size=1).map(str.strip).filter(bool))
def test_any_name_renders_as_itself_in_a_markdown_table(name):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"| {markdown_text(name)} | x |\n| - | - |")
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert cells == [[("text", name)], [("text", "x")]]


def test_names_stay_text_in_a_figure(cli, write_log):
    tag = r"$\nonsense^$"
    write_log("logs/_$a_b$", 1, tag=tag)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert cli("plot", "logs", "--y", tag, "--x", "env_steps", "--title", "$1 & $2", "--out", "a.svg").status == 0
    texts = {element.text for element in ElementTree.parse("a.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert {"_$a_b$", tag, "$1 & $2", "env_steps", "20k", "1 seed"} <= texts


def test_figures_are_repeatable_in_each_format(cli, write_run):
    write_run("a", {0: 1, 1: 2})
    for suffix in ("png", "svg", "PDF"):
        for folder in ("first", "second"):
            assert cli("plot", "a", "--out", f"{folder}/a.{suffix}").status == 0
        assert Path(f"first/a.{suffix}").read_bytes() == Path(f"second/a.{suffix}").read_bytes()
    with Image.open("first/a.png") as image:
        assert (0x00, 0x72, 0xB2) in {colour for _, colour in image.convert("RGB").getcolors(1 << 20)}
    assert re.match(rb"%PDF.*/FontFile2", Path("first/a.PDF").read_bytes(), re.DOTALL)
    assert "must end in one of .png, .svg, .pdf" in cli("plot", "a", "--out", "a.jpg").err


def test_neither_jax_nor_tensorflow_is_imported(write_run):
    write_run("a", {0: 1, 1: 2})
    for name in ("jax", "tensorflow"):
        Path(f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    code = """if True:
        from border_jax.cli import main
        from border_jax.tensorboard import tb_extract_recursive_logs
        print([main(args.split()) for args in ("scalars a", "table a", "plot a --out a.svg")])
        print(list(tb_extract_recursive_logs("a/tensorboard")))
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.endswith("[0, 0, 0]\n['seed_0', 'seed_1']\n"), result.stderr
