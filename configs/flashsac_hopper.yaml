# FlashSAC, narrowed for one CPU core, on Hopper in 100,000 env steps (extra: mujoco)
env:
  id: Hopper-v5
agent:
  name: flashsac
  hidden: [32, 32]
  critic_hidden: [48, 48]
  expansion: 2
  n_atoms: 51
  batch_size: 128
  learning_rate: {schedule: cosine, init: 1e-3, final: 3e-4, steps: 95_000}
  normalize_obs: false
trainer:
  max_opts: 95_000
  warmup_period: 5_000
  eval_interval: 5_000
  eval_episodes: 3
