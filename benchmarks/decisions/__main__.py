"""`python -m decisions TASK DRAW RUN` scores a run's best and last policies. Without arguments it lists the tasks."""

import json
import sys

from decisions import TASKS, make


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

    play = jax.jit(lambda policy: task.play(lambda state, obs, info: decide(policy, obs, info)))
    return {name: round(task.score(float(play(policy.state))), 3) for name, policy in policies.items()}


if __name__ == "__main__":
    if sys.argv[1:]:
        name, draw, run = sys.argv[1:]
        print(json.dumps(scores(make(name, int(draw)), run)))
    else:
        print(*TASKS)
