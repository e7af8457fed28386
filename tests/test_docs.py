"""The manual's code runs, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.cli import main
from tests.support.runs import COMMAND
from tests.support.versions import skip_if_taxi_is_older

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name_of)
def test_the_code_of_a_page_runs_in_order(page):
    skip_if_taxi_is_older(code := "\n".join(blocks(page)))
    Path("page.py").write_text(code)
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_first_tutorial_works_as_typed(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = ROOT / "docs" / "tutorials" / "env.md"
    Path("slide.py").write_text(blocks(page, "py")[0])
    Path("slide.yaml").write_text(
        blocks(page, "yaml")[0].replace("2_000", "40").replace("500", "20")
    )  # fewer steps, here and below
    for line in "".join(blocks(page, "sh")[1:]).splitlines():
        assert main(shlex.split(line.replace("3000", "50"), comments=True)[1:]) == 0
    exec(blocks(page, "py")[1], {})
    assert Path("slide.png").exists() and Path("policy.npz").exists()


@pytest.mark.optimized
@pytest.mark.slow
def test_a_table_becomes_an_answer_in_a_process_without_jax(capsys):
    pytest.importorskip("onnxruntime")
    page = ROOT / "docs" / "tutorials" / "log.md"
    exec(*blocks(page), {})
    Path("shop.yaml").write_text(*blocks(page, "yaml"))
    for line in "".join(blocks(page, "sh")[1:]).splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0
    value, logged = re.search(r"return (\S+) .*against (\S+) in", capsys.readouterr().out).groups()
    assert float(value) > float(logged) + 1 and "north" in Path("decisions.csv").read_text()
    service = f"import sys; sys.modules.update(jax=None, border_jax=None)\n{blocks(page, 'py')[0]}"
    assert subprocess.check_output([sys.executable, "-c", service], text=True) == "['buy' 'hold']\n"


@pytest.mark.slow
def test_a_grid_becomes_a_latex_table_and_a_figure(capsys):
    page = ROOT / "docs" / "guides" / "sweeps.md"
    Path("ranges.csv").write_text(*blocks(page, "csv"))
    script = "".join(blocks(page, "sh")[2:]).replace("\\\n", "")
    script = script.replace("20_000", "20 trainer.warmup_period=20 trainer.eval_episodes=1").replace("2_000", "10")
    for line in script.replace(",1,2,3,4]", "]").splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0
    header, _, first, second = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-6:-2])
    assert header.startswith("method & seeds & Acrobot-v1 & CartPole-v1 & all (normalized iqm) & P(")
    assert first.startswith("1-step & 1 & $") and second.startswith("3-step") and Path("study.pdf").exists()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_to_their_headings(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        if not (target := page.parent / name if name else page).exists() or not anchor:
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()) if not leads_somewhere(link)] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "index.md").read_text()
    assert [page for page in (ROOT / "docs").glob("*/*.md") if f"({page.parent.name}/{page.name})" not in index] == []


def test_the_api_reference_has_every_public_name_and_each_has_a_docstring():
    listed = set(re.findall(r"^::: border_jax\.(\w+)", "".join(page.read_text() for page in PAGES), re.MULTILINE))
    assert set(bj.__all__) - listed <= {"config", "__version__"}  # The classes of `config` are listed one by one.
    parts = [getattr(package, name) for package in (bj, bj.agents) for name in package.__all__]
    assert [part for part in parts if (part.__doc__ or "(").split()[0].endswith(("(", ","))] == []


# These need a cloud, a cluster or a GPU, or open with Python, which another test runs.
ELSEWHERE = ("storage", "clusters", "accelerators", "constraints", "extending", "live", "migrating")


@pytest.mark.optimized
@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.parent.name == "guides" and p.stem not in ELSEWHERE], ids=name_of
)
def test_the_commands_that_open_a_guide_run_as_typed(page):
    script = re.sub("(?m)^border-jax", shlex.join(COMMAND), blocks(page, "sh")[0])
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
