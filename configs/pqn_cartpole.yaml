# PQN on CartPole with 16 JAX envs, in 200,000 env steps
env:
  id: CartPole-v1
  backend: jax
agent:
  name: pqn
  q_lambda: 0.95
  final_step: 40_000
  max_hold: 1
  robust_scaling: false
trainer:
  max_env_steps: 200_000
