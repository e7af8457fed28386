"""Train tic-tac-toe by self-play, and then play against it in the terminal. It needs the extra `pettingzoo`.

The first start takes a few minutes. Later ones find the finished run, and go straight to the game.
"""

import border_jax as bj


def board(observation) -> str:
    """Show the person's marks as X, the policy's as O, and a free cell as its number."""
    yours, theirs = observation["observation"].reshape(9, 2).T
    cells = ["X" if yours[cell] else "O" if theirs[cell] else str(cell + 1) for cell in range(9)]
    return "\n".join(" ".join(cells[row : row + 3]) for row in (0, 3, 6))


def ask(observation) -> int:
    free = [str(cell + 1) for cell in range(9) if observation["action_mask"][cell]]
    while (answer := input("Your move: ").strip()) not in free:
        print(f"Type the number of a free cell: {', '.join(free)}")
    return int(answer) - 1


def main(steps: int = 100_000) -> None:
    bj.train(
        "classic/tictactoe-v3", {"env.backend": "pettingzoo", "trainer.max_env_steps": steps}, out="runs/tictactoe"
    )
    policy = bj.load_policy("runs/tictactoe")
    env = policy.make_env()
    env.reset()
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        is_over, is_person = terminated or truncated, agent == "player_1"
        if is_person:
            print(f"\n{board(observation)}")
        if is_over and is_person:
            print({1: "You win.", 0: "It is a draw.", -1: "You lose."}[reward])
        env.step(None if is_over else ask(observation) if is_person else policy(observation, agent=agent))


if __name__ == "__main__":
    main()
