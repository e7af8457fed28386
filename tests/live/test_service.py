"""`border-jax serve`, as a process on loopback."""

import http.client
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from tests.support.runs import COMMAND, tiny
from tests.test_docs import ROOT, blocks

pytest.importorskip("fastapi")
JSON = {"Content-Type": "application/json"}


@contextmanager
def serving(*arguments, **variables):
    """Yield the port, and check that SIGTERM ends the service cleanly."""
    command = [*COMMAND, *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as service:
        try:
            said = []
            while not (found := re.search(r"Serving on http://127.0.0.1:(\d+)", "".join(said))):
                said.append(service.stderr.readline())
                assert said[-1], "".join(said)
            yield int(found[1])
        finally:
            service.send_signal(signal.SIGTERM)
        assert "Traceback" not in service.stderr.read()
    assert service.returncode == 0


def ask(port, path, body=None, headers=JSON):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content, headers)
        return (answer := connection.getresponse()).status, json.loads(answer.read())


def files_of(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


@pytest.mark.optimized
def test_the_manual_goes_from_a_log_to_a_service_that_learns_and_refuses_what_it_should(capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    if not shutil.which("curl"):
        pytest.skip("this needs curl")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = ROOT / "docs" / "tutorials" / "live.md"
    Path("shop.py").write_text(blocks(page, "py")[0])
    Path("shop.yaml").write_text(*blocks(page, "yaml"))
    (_, train, serve), requests, judging = (
        [shlex.split(x) for x in own.splitlines()] for own in blocks(page, "sh")[1:]
    )
    shop, rng = runpy.run_path("shop.py", run_name="__main__"), np.random.default_rng(1)
    assert main(train[1:]) == 0
    before = files_of("runs/shop")

    with serving(*serve[1:]) as port:
        lines = ([word.replace(":8000", f":{port}") for word in line] + ["--noproxy", "*"] for line in requests)
        decision, _, status = (json.loads(subprocess.check_output(line)) for line in lines)
        assert (decision["action"], status["rewarded"], status["share"]) == ("voucher", 1, 0.1)
        _refuses_what_it_should(port)
        assert ask(port, "/status")[1] == status | {"learned_from": ask(port, "/status")[1]["learned_from"]}
        for _ in range(8):
            rows = [shop["customer"](rng) for _ in range(500)]
            for row, own in zip(rows, ask(port, "/act", {"observations": rows})[1]["decisions"], strict=True):
                assert ask(port, "/reward", {"id": own["id"], "value": shop["gain"](row, own["action"], rng)})[0] == 200
        status = ask(port, "/status")[1]
        assert status["share"] > 0.1 and status["interval"][0] > 0 and status["learning"]
        assert set(ask(port, "/openapi.json")[1]["paths"]) == {"/act", "/reward", "/end", "/status"}
    capsys.readouterr()
    assert main([*judging[0][1:], "--json"]) == 0
    lead = json.loads(capsys.readouterr().out)["against"][0]["weighted"]
    # The log depends on the clock, so a 95% interval would miss now and then. This one is three times as wide.
    low, high = lead["interval"]
    assert abs((low + high) / 2 - _true_lead(shop)) < 1.5 * (high - low) < 0.9
    assert [main(line[1:]) for line in judging[1:]] == [0, 0] and files_of("runs/shop") == before
    assert "is better than the fallback" in Path("live.html").read_text()


def _true_lead(shop):
    rng = np.random.default_rng(2)
    rows, policy = [shop["customer"](rng) for _ in range(5_000)], bj.load_policy("runs/shop")
    quiet = SimpleNamespace(normal=lambda: 0)
    pairs = zip(rows, policy(rows), strict=True)
    return np.mean([shop["gain"](row, offer, quiet) - shop["gain"](row, "voucher", quiet) for row, offer in pairs])


def _refuses_what_it_should(port):
    row = {"basket": 9, "region": "north"}
    for status, detail, path, body, *headers in (
        (422, "'basket'", "/act", {"observation": row | {"basket": "full"}}),
        (422, "'region'", "/act", {"observations": [row, {"basket": 9}]}),
        (422, "'basket'", "/act", {"observation": row | {"basket": 1e30}}),
        (422, "'basket'", "/act", {"observation": row | {"basket": {"a": 1}}}),
        (422, "columns", "/act", {"observation": "north"}),
        (422, "episode", "/act", {"observation": row, "episode": "\ud800"}),
        (422, "episod:", "/act", {"observation": row, "episod": 1}),
        (422, "mask", "/act", {"observation": row, "action_mask": [0, 0]}),
        (422, "observations:", "/act", {"observations": [row] * 1_001}),
        (422, "value:", "/reward", '{"id": 1, "value": NaN}'),
        (422, "action:", "/reward", {"id": 1, "value": 4.2, "action": "gift"}),
        (422, "body", "/act", "{"),
        (400, "body", "/act", "[" * 100_000),
        (409, "value:", "/reward", {"id": 1, "value": 0}),
        (404, "id:", "/reward", {"id": 7, "value": 0}),
        (404, "episode:", "/end", {"episode": "none"}),
        (413, "4 MiB", "/act", "", JSON | {"Content-Length": str(2**30)}),
        (413, "4 MiB", "/act", iter([b" " * (4 * 2**20 + 1)])),
        (415, "JSON", "/act", {"observation": row}, {"Content-Type": "text/plain"}),
        (403, "Host", "/status", None, {"Host": "shop.example"}),
        (403, "web pages", "/act", {"observation": row}, JSON | {"Origin": "http://localhost:3000"}),
    ):
        code, answer = ask(port, path, body, *headers)
        assert code == status and detail in answer["detail"], (body, answer)


def test_without_learning_it_acts_as_the_policy_does_with_its_memory_and_needs_its_token():
    bj.train(tiny("sac", {"agent.memory": {"size": 4, "length": 2, "sees_reward": True}}), out="run")
    policy, memory, reward, token = bj.load_policy("run"), None, 0.0, JSON | {"Authorization": "Bearer sesame"}
    with serving("serve", "run", BORDER_JAX_TOKEN="sesame") as port:
        assert ask(port, "/status")[0] == ask(port, "/status", None, {"Authorization": "Bearer sésame"})[0] == 401
        for step, observation in enumerate(np.random.default_rng(0).normal(size=(5, 3)).tolist()):
            action, memory = policy.step(observation, memory, reward)
            decision = ask(port, "/act", {"observation": observation, "episode": 7}, token)[1]
            assert decision["action"] == pytest.approx(action.tolist(), abs=1e-6) and decision["probability"] is None
            reward = -step
            assert ask(port, "/reward", {"id": decision["id"], "value": reward}, token)[0] == 200
            if step == 2:
                memory = ask(port, "/end", {"episode": 7}, token)[1] or None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--host", "192.0.2.1"], "BORDER_JAX_TOKEN"), (["--learn"], "needs --out"), (["--share", "0"], "needs --learn")],
)
def test_bad_arguments_are_refused(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("BORDER_JAX_TOKEN", raising=False)
    handler = signal.getsignal(signal.SIGTERM)
    assert main(["serve", "run", *arguments]) == 2 and message in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == handler
