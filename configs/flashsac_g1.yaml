# FlashSAC with its authors' settings for a GPU, on 1,024 of Playground's G1 robots; no measured score (extra: playground)
env:
  id: G1JoystickFlatTerrain  # Playground downloads its model on first use
  backend: playground
  num_envs: 1024
agent:
  name: flashsac
  actor_obs_keys: [state]  # the critics also see privileged_state
  batch_size: 2048
  learning_rate: {schedule: cosine, init: 3e-4, final: 1.5e-4, steps: 97_000}
  normalize_obs: false
replay:
  n_step: 1
  capacity: 10_000_000
trainer:
  max_env_steps: 50_000_000
  opt_interval: 512  # two updates for each step of all envs
  warmup_period: 100_000
  eval_interval: 10_000
  eval_episodes: 64
