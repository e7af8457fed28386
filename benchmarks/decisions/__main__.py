"""`python -m decisions TASK DRAW RUN` scores a run's best and last policies.

With FILE.npz in place of RUN it writes a log there. Without arguments it lists the tasks.
"""

import json
import sys

import numpy as np

from decisions import TASKS, make
from decisions.constrained import Constrained

LOG_ROWS = 50_000


def scores(task, run):
    """Return the scores of the two policies, which act inside the compiled episodes."""
    import jax

    import border_jax as bj

    policies = {name: bj.load_policy(run, name, trust_code=True) for name in ("best", "last")}
    learner = policies["best"].learner

    def decide(policy, obs, info):
        obs = bj.Masked(obs, info["legal"]) if task.action_mask else obs
        stored = jax.tree.map(lambda part: part[None], learner.spec.observation.encode(obs, jax.numpy))
        return learner.spec.action.to_env(learner.actor.act(policy, None, stored)[0][0], jax.numpy)

    if isinstance(task, Constrained):
        totals = jax.jit(lambda policy: task.return_and_cost(lambda state, obs, info: decide(policy, obs, info)))
        shares = {name: totals(own.state) / np.array([task.best_return, task.limit]) for name, own in policies.items()}
        return {name: [round(float(share), 3) for share in own] for name, own in shares.items()}
    play = jax.jit(lambda policy: task.play(lambda state, obs, info: decide(policy, obs, info)))
    return {name: round(task.score(float(play(policy.state))), 3) for name, policy in policies.items()}


def write_log(task, path, seed):
    """Write a poor rule's log, and return its score."""
    rows, mean_return = task.log(LOG_ROWS, seed)
    np.savez(path, **rows)
    return {"log": round(task.score(mean_return), 3)}


if __name__ == "__main__":
    if sys.argv[1:]:
        name, draw, path = sys.argv[1:]
        task = make(name, int(draw))
        print(json.dumps(write_log(task, path, int(draw)) if path.endswith(".npz") else scores(task, path)))
    else:
        print(*TASKS)
