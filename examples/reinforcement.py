"""Reinforcement learning: a policy learns to balance a pole on a cart, by REINFORCE, from many episodes at once."""

import pentad as pt
from pentad import nn, optim

EPISODES, LONGEST = 64, 200


def advance(state, action):
    """20 ms of the usual cart and pole. Action 0 pushes to the left, and 1 to the right."""
    _, speed, angle, spin = state.T
    push = (pt.where(action == 1, 10.0, -10.0) + 0.05 * spin**2 * pt.sin(angle)) / 1.1
    turn = (9.8 * pt.sin(angle) - pt.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * pt.cos(angle) ** 2 / 1.1))
    return state + 0.02 * pt.stack([speed, push - 0.05 * turn * pt.cos(angle) / 1.1, spin, turn], axis=1)


def main(rounds=50):
    pt.random.seed(0)
    policy = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
    optimizer = optim.Adam(policy, 0.02)

    @pt.jit
    def act(state, upright):
        action = pt.random.categorical(policy(state))
        after = advance(state, action)
        upright = upright & (abs(after[:, 0]) < 2.4) & (abs(after[:, 2]) < 0.21)
        return action, pt.where(upright[:, None], after, state), upright

    @pt.jit
    def learn(states, actions, alive):
        """Makes each action likelier if the pole then stood for longer than it did in the other episodes."""
        alive = pt.astype(alive, pt.float32)
        returns = pt.cumulative_sum(alive[::-1], axis=0)[::-1]
        advantages = alive * (
            returns - pt.sum(returns, axis=1, keepdims=True) / (pt.sum(alive, axis=1, keepdims=True) + 1e-9)
        )

        def loss(policy):
            return pt.mean(advantages * nn.functional.cross_entropy(policy(states).mT, actions, reduction="none"))

        optimizer.update(pt.grad(loss)(policy))
        return pt.mean(returns[0])

    states, actions = pt.zeros((LONGEST, EPISODES, 4)), pt.zeros((LONGEST, EPISODES), dtype=pt.int64)
    alive, lengths = pt.zeros((LONGEST, EPISODES), dtype=pt.bool), []
    for number in range(1, rounds + 1):
        state, upright = 0.1 * pt.random.uniform((EPISODES, 4)) - 0.05, pt.ones(EPISODES, dtype=pt.bool)
        for t in range(LONGEST):
            states[t], alive[t] = state, upright
            actions[t], state, upright = act(state, upright)
        lengths.append(float(learn(states, actions, alive)))
        if number % 10 == 0:
            print(f"round {number}: the pole stands for {lengths[-1]:.0f} of {LONGEST} steps")
    return lengths


if __name__ == "__main__":
    main()
