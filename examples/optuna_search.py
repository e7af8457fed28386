"""Search for DQN's learning rate with Optuna, and stop hopeless trials early. Needs `pip install optuna`."""

import optuna

import border_jax as bj


def objective(trial, max_opts):
    agent = bj.DQN(hidden=(64, 64), learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True))
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=max_opts, eval_interval=max_opts // 5),
        bj.EnvConfig("CartPole-v1", backend="jax"),
        replay_buffer_config=bj.ReplayBufferConfig(n_step=3),
    )
    scores = []

    def on_eval(step, record):
        scores.append(record["eval_reward"])
        trial.report(scores[-1], step)
        if trial.should_prune():
            raise optuna.TrialPruned  # the trainer cleans up, and lets it through

    trainer.train(agent, on_eval=on_eval)
    return scores[-1]


def main(max_opts=10_000, n_trials=6):
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(lambda trial: objective(trial, max_opts), n_trials)
    print(f"best return {study.best_value:.0f}, with {study.best_params}")
    return study


if __name__ == "__main__":
    main()
