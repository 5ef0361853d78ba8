"""What a careful user would do instead, on the same steps."""

import numpy as np

from benchmarks.yardstick.replay import Recording, recording
from benchmarks.yardstick.task import Task, cached, truth

TREES, ROUNDS, LAMBDA = 200, 3, 0.9
EPOCHS, BATCH, WIDTH, LEARNING_RATE = 30, 256, 64, 0.003


def mean_return(run: Recording, gamma: float) -> float:
    """The mean discounted return of the episodes that ended, or NaN if none did."""
    starts = np.flatnonzero(run.first)
    episode = np.cumsum(run.first) - 1
    age = np.arange(len(episode)) - starts[episode]
    returns = np.bincount(episode, run.rewards * gamma**age)[: run.ended.sum()]
    return float(returns.mean()) if len(returns) else np.nan


def lambda_returns(run: Recording, gamma: float, lam: float, next_values: np.ndarray) -> np.ndarray:
    discount = gamma * ~run.terminated
    carried = np.where(run.ended, 0.0, lam)
    carried[-1] = 0.0
    returns = (run.rewards + discount * (1 - carried) * next_values).tolist()
    weights = (discount * carried).tolist()
    for t in range(len(returns) - 2, -1, -1):
        returns[t] += weights[t] * returns[t + 1]
    return np.array(returns)


def whole_returns(run: Recording, gamma: float) -> np.ndarray:
    """With no fit yet, a cut episode goes on at the constant that has no mean TD error."""
    constant = run.rewards.sum() / max(np.sum(1 - gamma * ~run.terminated), 1)
    return lambda_returns(run, gamma, 1.0, np.full(len(run.rewards), constant))


def boosted_trees(run: Recording, gamma: float, lam: float = LAMBDA):
    """Trees fitted to whole returns, and then again to the λ-returns of the fit before."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    seen, source, targets = _flat(run.seen), run.source, whole_returns(run, gamma)
    trees = HistGradientBoostingRegressor(max_iter=TREES, early_stopping=False, random_state=0)
    for _ in range(ROUNDS - 1):
        values = trees.fit(seen[source], targets).predict(seen)
        targets = lambda_returns(run, gamma, lam, values[source + 1])
    return trees.fit(seen[source], targets)


def trees_rmse(task: Task, seed: int, lam: float = LAMBDA) -> float:
    true = truth(task)

    def predictions() -> dict:
        trees = boosted_trees(recording(task, seed), task.gamma, lam)
        return {"values": trees.predict(_flat(true.observations))}

    name = f"trees-{TREES}-{ROUNDS}-{lam}-{task.steps}-{seed}"
    return true.rmse(cached(task, name, predictions)["values"])


def neural_critic(run: Recording, gamma: float, lam: float, observations: np.ndarray) -> np.ndarray:
    """A network of the size of PPO's critic, whose λ-returns are renewed after each epoch."""
    import torch
    from torch import nn

    seen, source, targets = _flat(run.seen), run.source, whole_returns(run, gamma)
    level, spread = targets.mean(), targets.std()

    def standardised(rows: np.ndarray) -> torch.Tensor:
        scaled = (rows - seen.mean(axis=0)) / (seen.std(axis=0) + 1e-8)
        return torch.tensor(scaled.clip(-10, 10), dtype=torch.float32)

    def values(rows: torch.Tensor) -> np.ndarray:
        return level + spread * network(rows).detach().numpy()[:, 0]

    torch.manual_seed(0)
    hidden = nn.Linear(seen.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    network, inputs = nn.Sequential(*hidden, nn.Linear(WIDTH, 1)), standardised(seen)
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    left = inputs[source]
    for _ in range(EPOCHS):
        wanted = torch.tensor((targets[:, None] - level) / spread, dtype=torch.float32)
        for batch in torch.randperm(len(source)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(left[batch]), wanted[batch]).backward()
            optimiser.step()
        schedule.step()
        targets = lambda_returns(run, gamma, lam, values(inputs)[source + 1])
    return values(standardised(_flat(observations)))


def critic_rmse(task: Task, seed: int, lam: float) -> float:
    true = truth(task)

    def predictions() -> dict:
        return {"values": neural_critic(recording(task, seed), task.gamma, lam, true.observations)}

    name = f"critic-{EPOCHS}-{BATCH}-{WIDTH}-{LEARNING_RATE}-{lam}-{task.steps}-{seed}"
    return true.rmse(cached(task, name, predictions)["values"])


def tabular_lstd(run: Recording, gamma: float, observations: np.ndarray) -> np.ndarray:
    """The values of the chain that the counts describe. A state never left takes the mean value."""
    _, index = np.unique(np.concatenate([run.seen, observations]), axis=0, return_inverse=True)
    state, reached, n = index[run.source], index[run.source + 1], index.max() + 1
    visits = np.bincount(state, minlength=n)
    system = np.diag(np.maximum(visits, 1.0))
    np.subtract.at(system, (state, reached), gamma * ~run.terminated)
    system[visits == 0] -= visits / visits.sum()
    return np.linalg.solve(system, np.bincount(state, run.rewards, n))[index[len(run.seen) :]]


def _flat(observations: np.ndarray) -> np.ndarray:
    return observations.reshape(len(observations), -1).astype(float)
