"""Learning live, with real processes on loopback.

scores: a task is played through `Live` with default settings, in a process that is killed ten times. Each reward comes
    up to 1,000 decisions late, and the player sends again what it is not sure of.
latency: of `Live.act` at 1,000 decisions a second, and of `/act` at 1,000 requests a second from 32 clients, half of
    them rewards, while the learner learns.
shares: how often the share stays at a tenth beside a fallback that is the best policy.
"""

import argparse
import asyncio
import heapq
import json
import multiprocessing
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces
from harness import describe_machine, print_machine, print_table
from near_the_best import ENV_STEPS, ask
from no_tuning import let_commands_import_from_here

import border_jax as bj

MOST_LATE, N_KILLS, N_CLIENTS, RATE = 1_000, 10, 32, 1_000
STEPS_BETWEEN_WAITS = 2_000  # A simulator is faster than any real system, and would leave the learner far behind.
SPACES = spaces.Box(-np.inf, np.inf, (8,)), spaces.Discrete(4)


def host(connection, folder, observation_space, action_space):
    """Be the process that has the `Live`, and that gets killed."""
    live = bj.Live(folder, observation_space, action_space)
    while True:
        method, *arguments = connection.recv()
        connection.send(getattr(live, method)(*arguments))


class Mortal:
    """Calls a `Live` in another process, and starts a new one after each kill."""

    def __init__(self, *arguments):
        self.arguments, self.process = arguments, None

    def __call__(self, *call, kill_after=None):
        if not self.process:
            self.connection, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(target=host, args=(theirs, *self.arguments))
            self.process.start()
            self("status")
        self.connection.send(call)
        if kill_after is None:
            return self.connection.recv()
        time.sleep(kill_after)  # The kill then falls before, in or after the call's transaction.
        self.kill()
        return self(*call)

    def kill(self):
        self.process.kill()
        self.process.join()
        self.process = None


def score(name: str, draw: int, folder: Path) -> list:
    from decisions import make_for_gymnasium

    env, rng, late, acknowledged = make_for_gymnasium(name, draw), np.random.default_rng(draw), [], {}
    live, kills = Mortal(folder, env.observation_space, env.action_space), rng.choice(ENV_STEPS, N_KILLS, replace=False)
    (observation, info), episode = env.reset(seed=draw), 0
    for step in range(ENV_STEPS):
        delays = [rng.uniform(0, 4e-4) if step in kills and step % 2 == side else None for side in (0, 1)]
        decision = live("act", observation, episode, info.get("legal"), kill_after=delays[0])
        observation, reward, terminated, truncated, info = env.step(decision.action)
        heapq.heappush(late, (step + rng.integers(MOST_LATE + 1), decision.id, reward))
        if terminated or truncated:
            live("end", episode, *([] if terminated else [observation, info.get("legal")]))
            (observation, info), episode = env.reset(), episode + 1
        while late and (late[0][0] <= step or step == ENV_STEPS - 1 or delays[1] is not None):
            _, number, value = heapq.heappop(late)
            live("reward", number, value, kill_after=delays[1])
            acknowledged[number], delays[1] = value, None
        if (step + 1) % STEPS_BETWEEN_WAITS == 0:
            live("wait")
    learned_from = live("status")["learned_from"]
    live("close")
    live.kill()
    with closing(sqlite3.connect(folder / "log.sqlite")) as log:
        logged = dict(log.execute("SELECT id, reward FROM decisions WHERE reward IS NOT NULL"))
    return [name, draw, ask(name, draw, folder)["last"], logged == acknowledged, learned_from]


def scores(arguments: argparse.Namespace, scratch: Path) -> None:
    rows = [score(name, draw, scratch / f"{name}_{draw}") for name in arguments.tasks for draw in arguments.draws]
    print_table(["Task", "Draw", "Score", "The log is what was acknowledged", "Learned from"], rows)


def percentiles(seconds: list[float]) -> list[str]:
    return [f"{1000 * value:.2f}" for value in np.quantile(seconds, [0.5, 0.99, 0.999])]


def fill(folder: Path, count: int) -> None:
    """Put so many rewarded decisions into the log behind the learner's back, since playing them would take hours."""
    with closing(sqlite3.connect(folder / "log.sqlite")) as log, log:
        (first,) = log.execute("SELECT next_id FROM tally").fetchone()
        log.execute(
            "WITH RECURSIVE ids(n) AS (SELECT ?1 UNION ALL SELECT n + 1 FROM ids WHERE n + 1 < ?1 + ?2) "
            "INSERT INTO decisions (id, time, step, decided_by, share, observation, action, probability, reward) "
            "SELECT n, time, 0, decided_by, share, observation, action, probability, reward "
            "FROM ids, (SELECT * FROM decisions LIMIT 1)",
            (first, count),
        )
        log.execute("INSERT INTO finished SELECT id - ?1 - ?2, id FROM decisions WHERE id >= ?1", (first, count))
        log.execute("UPDATE tally SET next_id = next_id + ?1, decisions = decisions + ?1", [count])


def in_process(folder: Path, seconds: float) -> list:
    rng, times = np.random.default_rng(0), []
    with bj.Live(folder, *SPACES) as live:
        began, before = time.perf_counter(), live.status()["learned_from"]
        for step in range(int(seconds * RATE)):
            time.sleep(max(0, began + step / RATE - time.perf_counter()))
            observation, asked = rng.normal(size=8), time.perf_counter()
            decision = live.act(observation, episode=step % 10)
            times.append(time.perf_counter() - asked)
            live.reward(decision.id, observation[decision.action])
            if step % 1_000 >= 990:
                live.end(step % 10)
        rate, learned = len(times) / (time.perf_counter() - began), live.status()["learned_from"] - before
        return [*percentiles(times), f"{rate:.0f}", learned, psutil.Process().memory_info().rss // 2**20]


async def client(port: int, index: int, began: float, seconds: float, times: list[float]) -> None:
    (reader, writer), rng = await asyncio.open_connection("127.0.0.1", port), np.random.default_rng(index)

    async def post(path: str, body: dict) -> dict:
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        answer = await reader.readuntil(b"\r\n\r\n")
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1])))

    for due in np.arange(index, seconds * RATE / 2, N_CLIENTS) / (RATE / 2):
        await asyncio.sleep(began + due - time.perf_counter())
        observation, asked = rng.normal(size=8).tolist(), time.perf_counter()
        decision = await post("/act", {"observation": observation})
        times.append(time.perf_counter() - asked)
        await post("/reward", {"id": decision["id"], "value": observation[decision["action"]]})
    writer.close()


def over_http(run: Path, folder: Path, seconds: float) -> list:
    async def load(port: int) -> None:
        await asyncio.gather(*(client(port, index, began, seconds, times) for index in range(N_CLIENTS)))

    command, times = [sys.executable, "-m", "border_jax", "serve", run, "--learn", "--out", folder, "--port", "0"], []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        port = next(int(line.rpartition(":")[2]) for line in service.stderr if "Serving on" in line)
        began = time.perf_counter()
        asyncio.run(load(port))
        rate, megabytes = 2 * len(times) / (time.perf_counter() - began), psutil.Process(service.pid).memory_info().rss
        service.terminate()
    learned = json.loads((folder / "summary.json").read_bytes())["opt_steps"]
    return [*percentiles(times), f"{rate:.0f}", learned, megabytes // 2**20]


def latency(arguments: argparse.Namespace, scratch: Path) -> None:
    rows, own, served, first = [], scratch / "own", scratch / "served", scratch / "first"
    bj.Live(first, *SPACES).close()
    for label in ("", f", after {arguments.decisions:,} decisions"):
        for folder in (own, served) if label else ():
            fill(folder, arguments.decisions)
        rows.append([f"Live.act{label}", *in_process(own, arguments.seconds)])
        rows.append([f"/act{label}", *over_http(first, served, arguments.seconds)])
    print_table(["Call", "Median, ms", "99%", "99.9%", "A second", "Learned from", "Memory, MiB"], rows)


def shares(arguments: argparse.Namespace, scratch: Path) -> None:
    stayed = 0
    for seed in range(100, 100 + arguments.runs):
        rng, highest = np.random.default_rng(seed), 0.0
        settings = {"config": {"seed": seed, "agent.final_step": 1_000}, "fallback": lambda x: int(x[:4].argmax())}
        with bj.Live(scratch / str(seed), *SPACES, **settings) as live:
            for observation in rng.normal(size=(5_000, 8)):
                decision = live.act(observation)
                live.reward(decision.id, observation[decision.action] + rng.normal())
                highest = max(highest, live.status()["share"])
        stayed += highest == 0.1
    print(f"The share stayed at a tenth in {stayed} of {arguments.runs} runs")


def main() -> None:
    parts = {part.__name__: part for part in (scores, latency, shares)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", nargs="+", default=["auctions", "lost_sales", "price"])
    parser.add_argument("--draws", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--decisions", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    let_commands_import_from_here()
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments, Path(scratch))
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
