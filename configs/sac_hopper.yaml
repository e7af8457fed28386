# SAC on Hopper, in 100,000 env steps (extra: mujoco)
env:
  id: Hopper-v5
agent:
  name: sac
  hidden: [128, 128]
  batch_size: 128
  learning_rate: 1e-3
  activation: elu  # with layer norm, runs stayed in the first gait that they found
  normalize_obs: true
  gamma: 0.995  # at 0.99, a dive forwards is worth about as much as hopping
  policy_delay: 2
  init_ent_coef: 0.2
  target_entropy: -1.5
  tau: 0.01
replay:
  n_step: 3
trainer:
  max_opts: 95_000
  warmup_period: 5_000
  eval_episodes: 5
