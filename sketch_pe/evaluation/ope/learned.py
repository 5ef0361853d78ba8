"""Features of the state that a network learns, for all the policies at once. It needs PyTorch.

The network predicts the rewards, the change of state, and each policy's TD targets. As in φ, the
action enters only by its terms, times some functions of the state. Between rounds of training,
LSTD-Q on the features so far gives new targets.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import picked
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import generator
from sketch_pe.evaluation.ope.actions import AskedParts
from sketch_pe.evaluation.ope.effects import pilot_ridge
from sketch_pe.evaluation.ope.factors import Factors
from sketch_pe.evaluation.ope.networks import Perceptrons, Soap, learning, tensor
from sketch_pe.evaluation.ope.parts import actions_of
from sketch_pe.evaluation.ope.screening import relevance, standardised
from sketch_pe.features.columns import ColumnFeatures
from sketch_pe.features.network import FeatureNetwork

N_FEATURES, WIDTH, RANK = 40, 64, 24
ROUNDS, BATCH, RATE, WEIGHT_DECAY = 3, 256, 0.02, 0.01
# Each round makes one pass over the sample, or takes this many steps if that is more.
FEWEST_STEPS = 200
MOST_ROWS, MOST_ENTRIES, SOLVED_ROWS, SOLVED_COLUMNS = 2**16, 2**24, 2**14, 160
MOST_POLICIES, MOST_CHANGES = 8, 16
# What counts in a feature's place in the order: its use in g, its use in d, and its variance.
USES = (1, 0.3, 1e-4)
# What all the further outcomes count for in the loss, where the first counts 1.
FURTHER_OUTCOMES = 0.5


class TrainingRows(NamedTuple):
    """Evenly spaced steps whose next state is known.

    Attributes:
        inputs, reached: The network's inputs before and after.
        terms, onward: ψ(a), and for each of some policies the mean of ψ at the next state.
    """

    inputs: Matrix
    reached: Matrix
    terms: Matrix
    onward: Matrix
    rewards: Matrix
    discount: Vector

    @staticmethod
    def of(
        parts: AskedParts, features: ColumnFeatures, gamma: float, advance: Callable[[float], None]
    ) -> "TrainingRows":
        terms, n = parts.policies[0].terms, len(parts.policies)
        chosen = np.linspace(0, n - 1, min(n, MOST_POLICIES), dtype=int)
        entries = 2 * features.n_inputs + len(terms) * (1 + len(chosen))
        share, pieces = min(MOST_ROWS, MOST_ENTRIES / entries) / parts.log.steps, []
        for part in parts:
            advance((steps := part.steps).steps)
            # By the golden ratio, so that no cycle of the log is kept in step with.
            is_kept = (part.first + np.arange(steps.steps)) * 0.618034 % 1 < share
            if len(at := np.flatnonzero(is_kept & ~part.unlinked(gamma))):
                left = steps.source[at]
                piece = (
                    *(features.inputs(picked(steps.observations, left + step)) for step in (0, 1)),
                    terms(actions_of(steps)[at]),
                    np.stack([part.means[each][left + 1] for each in chosen], axis=1),
                    steps.rewards[at] - parts.log.sample.rewards.mean(axis=0),
                    steps.discount(gamma)[at],
                )
                pieces.append([each.astype(np.float32) for each in piece])
        return TrainingRows(*map(np.concatenate, zip(*pieces, strict=True)))


def learned_features(
    parts: AskedParts, features: ColumnFeatures, gamma: float, seed: int, progress: bool
) -> FeatureNetwork:
    """On the inputs of `features`, for returns with this discount."""
    with progress_bar("Asking the policies", parts.log.steps, progress) as advance:
        rows = TrainingRows.of(parts, features, gamma, advance)
    rng = generator(seed, "features")
    goes_on = rows.discount[:, None] > 0
    changes = (rows.reached - rows.inputs) * goes_on
    changes = standardised(changes[:, changes.any(axis=0)])
    if changes.shape[1] > MOST_CHANGES:
        changes = standardised(changes @ rng.standard_normal((changes.shape[1], MOST_CHANGES), "f"))
    changes /= math.sqrt(max(changes.shape[1], 1))
    n_outcomes, n_policies = rows.rewards.shape[1], rows.onward.shape[1] * int(goes_on.any())
    weights = np.sqrt([1, *[FURTHER_OUTCOMES / max(n_outcomes - 1, 1)] * (n_outcomes - 1)])
    known = np.hstack([standardised(rows.rewards) * weights, changes])
    n_values = n_policies * n_outcomes
    values = np.zeros((len(known), n_values))
    steps = max(len(known) // BATCH, FEWEST_STEPS)
    with learning(), progress_bar("Learning features", ROUNDS * steps, progress) as advance:
        network = FactoredNetwork(rows, known.shape[1] + n_values, rng)
        for done in range(ROUNDS):
            if done and n_values:
                # The reward counts 1 in the loss, the change of state 1, and these 2.
                values = standardised(_targets(network.features(), rows))
                values *= np.tile(weights, n_policies) * math.sqrt(2 / n_policies)
            network.fit(np.hstack([known, values]), steps, lambda: advance(1))
        return network.features()


class FactoredNetwork:
    """y = d(s) + (g(s) ⊙ ψ(a)U)V, where one perceptron gives d and g."""

    def __init__(self, rows: TrainingRows, n_outputs: int, rng: np.random.Generator) -> None:
        self._inputs, self._rng = rows.inputs, rng
        terms = rows.terms - rows.terms.mean(axis=0)
        self._terms = terms / (math.sqrt(terms.var(axis=0).sum()) or 1)
        self._body = Perceptrons(1, [rows.inputs.shape[1], WIDTH, WIDTH, RANK + n_outputs], rng)
        self._body.favour(relevance(rows.inputs, rows.terms, rows.rewards))
        self._mixing = tensor(rng.standard_normal((1, terms.shape[1], RANK)))
        self._head = tensor(rng.standard_normal((1, RANK, n_outputs)) / math.sqrt(RANK))
        self._optimiser = Soap([*self._body.layers, self._mixing, self._head], WEIGHT_DECAY)

    def fit(self, targets: Matrix, steps: int, advance: Callable[[], None]) -> None:
        given = [tensor(each[None]) for each in (self._inputs, self._terms, targets)]

        def loss() -> torch.Tensor:
            at = torch.from_numpy(self._rng.integers(len(targets), size=BATCH))
            inputs, terms, wanted = (each.index_select(1, at) for each in given)
            g, d = self._body(inputs).tensor_split([RANK], dim=-1)
            errors = d + (g * (terms @ self._mixing)) @ self._head - wanted
            return torch.sum(errors.square()) / BATCH + self._body.lasso(len(targets))

        self._optimiser.minimise(loss, steps, RATE, advance)
        self._body.adapt_lasso()

    def features(self) -> FeatureNetwork:
        """Uncorrelated, and with those first that the predictions depend on most.

        Only the first features multiply the action's terms, so those of g count for more.
        """
        first, second, last = (each[0].double().numpy() for each in self._body.layers)
        mixing, head = (each[0].double().numpy() for each in (self._mixing, self._head))
        some = slice(None, None, len(self._inputs) // 8192 + 1)
        seen = FeatureNetwork(first, second, np.eye(len(last), len(last) - 1))(self._inputs[some])
        energy, directions = eigh(np.cov(seen.T))
        kept = energy > 1e-6 * energy[-1]
        whitening = directions[:, kept] / np.sqrt(energy[kept])
        g, d = np.hsplit((directions[:, kept] * np.sqrt(energy[kept])).T @ last[:-1], [RANK])
        acted = self._terms[some] @ mixing
        uses = g @ (acted.T @ acted * (head @ head.T)) @ g.T, d @ d.T, np.diag(energy[kept])
        weight = np.tensordot(USES, [each / (np.trace(each) or 1) for each in uses], 1)
        projection = whitening @ eigh(weight)[1][:, ::-1][:, :N_FEATURES]
        # They fall in size as a kernel's do, so that one ridge suits both.
        projection /= 2 * np.sqrt(1 + np.arange(projection.shape[1]))
        return FeatureNetwork(
            first, second, np.vstack([projection, -seen.mean(axis=0) @ projection])
        )


def _targets(network: FeatureNetwork, rows: TrainingRows) -> Matrix:
    """r + γ′V(s′) for each policy and outcome, by LSTD-Q on the network's features alone."""
    x, reached = (np.insert(network(each), 0, 1, axis=1) for each in (rows.inputs, rows.reached))
    width = int(np.clip(SOLVED_COLUMNS // rows.terms.shape[1], 2, x.shape[1]))

    def pairs(states: Matrix, terms: Matrix) -> Matrix:
        products = terms[:, :, None] * states[:, None, :width]
        return np.hstack([states, products.reshape(len(states), -1)])

    some = np.flatnonzero(np.arange(len(x)) * 0.754878 % 1 < SOLVED_ROWS / len(x))
    f, onward = pairs(x[some], rows.terms[some]), rows.discount[:, None] * reached
    gram, target, targets = f.T @ f, f.T @ rows.rewards[some], []
    for means in rows.onward.swapaxes(0, 1):
        matrix = gram - f.T @ pairs(onward[some], means[some])
        theta = Factors(matrix, 10 * pilot_ridge(len(gram))).solve(target).astype(np.float32)
        for reward, own in zip(rows.rewards.T, theta.T, strict=True):
            of_terms = onward[:, :width] @ own[x.shape[1] :].reshape(-1, width).T
            targets.append(reward + onward @ own[: x.shape[1]] + np.vecdot(of_terms, means))
    return np.asarray(np.nan_to_num(np.column_stack(targets), posinf=0, neginf=0))
