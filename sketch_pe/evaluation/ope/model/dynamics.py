"""The one-step model: a step's rewards, its next state and its risk of ending the episode.

Several networks learn the same thing from different starts, so that their spread shows what the log
does not settle. The noise is not modelled but replayed: step t of a rollout that began at row i
takes what the model left unexplained in row i + t. Whatever no action moves, such as the weather,
then follows its logged course, and every policy meets the same luck.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.evaluation.ope.model.rows import (
    Bounds,
    InputCoding,
    LoggedRows,
    OutputCoding,
    misses_codes,
)
from sketch_pe.evaluation.ope.networks import Perceptrons, Soap, tensor

MEMBERS, RATE = 3, 0.015
# The hidden layers and the weight decay. The second is for a long log of many moving numbers.
SMALL, LARGE = ((64, 64), 0.1), ((128,) * 4, 0.01)
MANY_MOVED, MANY_ROWS = 7, 20_000
# The next state counts in the loss for at most so many rewards, or it would drown them.
MOST_STATE_WEIGHT = 4
# Training goes in cycles, each twice as long as the last, while the held-out loss gains this much.
FIRST_EPOCHS, FEWEST_STEPS, MOST_STEPS, LEAST_GAIN = 1.5, 120, 2400, 0.1
HELD_OUT_SHARE, MOST_HELD_OUT, HELD_OUT_BLOCK = 0.1, 4096, 32
# Log variances lie between these, in units of each change's own spread.
LOG_VARIANCES = -10.0, 2.0
# An error is noise if the members' disagreement is under the first of these shares of it. Over the
# second it is the model's own, which a rollout does better without.
NOISE_SHARES = 0.1, 0.2
# Risks foretell the ends if they score so many standard errors on held-out rows, or on all rows.
RISK_SCORES = 2.0, 8.0
LEAST_RISK_DEVIATION = 0.1
BLOCK_ROWS = 4096


class Prediction(NamedTuple):
    """For each member and row. `deviation` is the error that it expects of itself."""

    states: Matrix
    rewards: Matrix
    survival: Matrix
    deviation: Matrix
    unlogged: Mask


class Dynamics:
    """A model that is learned when it is made.

    Attributes:
        deviation: The error that it expects of itself on the log's own steps.
        misses_codes: Whether some column's values have effects that it has not learned.
    """

    def __init__(
        self,
        rows: LoggedRows,
        inputs: InputCoding,
        rng: np.random.Generator,
        advance: Callable[[float], None],
        most_steps: int = MOST_STEPS,
    ) -> None:
        pairs, self._inputs, self.bounds = rows.pairs, inputs, Bounds.of(rows)
        # An end that no bound explains is a risk of the step, and has no state after it.
        by_chance = rows.terminated & ~self.bounds.end(rows.reached)
        known = rows.linked & ~by_chance
        # An end counts in the loss as if standardised, like the other outputs.
        self._risk_weight = bool(by_chance.any()) / max(
            float(by_chance.std()), LEAST_RISK_DEVIATION
        )
        self._outputs = out = OutputCoding(
            pairs[known], rows.reached[known], inputs.levels, rows.is_label
        )
        changes, n = (rows.reached - rows.states)[:, out.moved], len(out.moved)
        self._mean = np.append(changes[known].mean(0) if out.moved else [], rows.rewards.mean(0))
        self._scale = np.append(changes[known].std(0) if out.moved else [], rows.rewards.std(0))
        amounts = (np.column_stack([changes, rows.rewards]) - self._mean) / (self._scale + 1e-300)
        amounts[~known, :n] = 0
        self.n_outcomes = rows.rewards.shape[1]
        self._range = amounts.min(axis=0), amounts.max(axis=0)
        codes = np.zeros((len(pairs), len(out.drawn)), np.int64)
        for at, (column, levels) in enumerate(out.levels.items()):
            codes[known, at] = np.searchsorted(levels, rows.reached[known, column])
        self._sizes = [len(self._mean), len(self._mean), 1, *map(len, out.levels.values())]
        self._n_outputs = len(self._mean) + len(out.levels) + bool(self._risk_weight)
        self._state_weight = min(MOST_STATE_WEIGHT / max(n + len(out.levels), 1), 1)

        is_large = n >= MANY_MOVED and len(pairs) >= MANY_ROWS
        hidden, weight_decay = LARGE if is_large else SMALL
        self._networks = Perceptrons(MEMBERS, [inputs.width, *hidden, sum(self._sizes)], rng)
        x, flags = tensor(inputs(pairs)), np.column_stack([known, rows.linked, by_chance])
        data = x, tensor(amounts), torch.from_numpy(codes), tensor(flags)
        self._train(data, rows.weight, weight_decay, most_steps, rng, advance)
        means, spreads, risk, *logits = self._predicted(x.expand(MEMBERS, -1, -1))
        # A small error in the level of either adds up over a return, so both are put right.
        self._reward_bias = np.average(amounts[:, n:] - means[..., n:], 1, rows.weight)[:, None]
        risks = expit(risk[..., 0])
        self._least_risk, self._risk_scale = _calibrated(risks, by_chance, rows)
        self._note_noise(amounts, means, np.exp(spreads / 2), np.flatnonzero(known), rng)
        surprise = rows.linked * (by_chance - risks.mean(axis=0)) * by_chance.any()
        errors = amounts - means.mean(axis=0)
        errors[~known, :n] = 0
        errors = np.column_stack([surprise / (by_chance.std() or 1), errors])
        self.misses_codes = misses_codes(rows, inputs.levels, errors)
        self._quantiles = _quantiles(logits, codes, rng)

    def _train(
        self,
        data: tuple[Tensor, ...],
        weight: Vector,
        weight_decay: float,
        most_steps: int,
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> None:
        n, layers = len(weight), self._networks.layers
        is_held = _held_out(n)
        held = torch.from_numpy(np.flatnonzero(is_held)).expand(MEMBERS, -1)
        batch, shares = int(np.clip(n // 200, 256, 512)), np.cumsum(weight * ~is_held)

        def batch_loss() -> Tensor:
            drawn = np.searchsorted(shares, shares[-1] * (1 - rng.random((MEMBERS, batch))))
            loss = self._loss(data, torch.from_numpy(drawn), training=True)
            return loss + self._networks.lasso(n) / self._n_outputs

        optimiser, best, kept = Soap(layers, weight_decay), math.inf, layers
        steps, left = max(int(FIRST_EPOCHS * n / batch), FEWEST_STEPS), most_steps
        while left:
            steps = left if 3 * steps > left else steps
            optimiser.minimise(batch_loss, steps, RATE, partial(advance, 1 / most_steps))
            left, loss = left - steps, float(self._loss(data, held, training=False))
            gain, steps = 1 - loss / best, 2 * steps
            if gain > 0:
                best, kept = loss, [each.clone() for each in layers]
            if not gain > LEAST_GAIN:
                break
        advance(left / most_steps)
        self._networks.layers = kept

    def _heads(self, inputs: Tensor) -> list[Tensor]:
        """The means, the log variances, the logit of ending, and each drawn column's logits."""
        mean, raw, *logits = torch.split(self._networks(inputs), self._sizes, dim=-1)
        least, most = LOG_VARIANCES
        spread = most - functional.softplus(most - least - functional.softplus(raw - least - 1))
        return [mean, spread, *logits]

    def _loss(self, data: tuple[Tensor, ...], rows: Tensor, training: bool) -> Tensor:
        """The mean over outputs of the squared error, or for a code of the cross-entropy.

        In training, a squared error gives way to the Gaussian loss, weighted by its own deviation
        so that steps that are hard to foretell are not given up on (Seitzer et al., 2022).
        """
        inputs, amounts, codes, flags = (each[rows] for each in data)
        (mean, spread, risk, *logits), (known, linked, ended) = (
            self._heads(inputs),
            flags.unbind(-1),
        )
        terms = (mean - amounts).square()
        if training:
            terms = (terms * (-spread).exp() + spread) * (spread.detach() / 2).exp() / 2
        of_state, total = (
            each.sum(-1) for each in terms.tensor_split([len(self._outputs.moved)], -1)
        )
        for own, code in zip(logits, codes.unbind(-1), strict=True):
            of_state = of_state - own.log_softmax(-1).gather(-1, code[..., None])[..., 0]
        total = total + known * of_state * self._state_weight
        if self._risk_weight:
            of_risk = functional.softplus(risk[..., 0]) - ended * risk[..., 0]
            total = total + linked * of_risk * self._risk_weight
        return total.mean() / self._n_outputs

    def _predicted(self, inputs: Tensor) -> list[Matrix]:
        blocks = [self._heads(each) for each in torch.split(inputs, BLOCK_ROWS, dim=1)]
        return [torch.cat(each, dim=1).float().numpy() for each in zip(*blocks, strict=True)]

    def _note_noise(
        self,
        amounts: Matrix,
        means: Matrix,
        deviations: Matrix,
        known: Indices,
        rng: np.random.Generator,
    ) -> None:
        """What each member leaves unexplained of each row's changes, in its own deviations."""
        errors, self.deviation = amounts - means, float(self._overall(deviations).mean())
        # A row with no next state borrows the noise of one that has.
        self._noise_rows = np.arange(len(amounts))
        if len(known):
            others = np.setdiff1d(self._noise_rows, known)
            self._noise_rows[others] = rng.choice(known, len(others))
        at = self._noise_rows
        apart = means.std(axis=0, ddof=1)[at].mean(axis=0)
        shares = (apart / abs(errors)[:, at].mean(axis=(0, 1)).clip(1e-30)) ** 2
        is_noise = np.interp(shares, NOISE_SHARES, [1, 0])
        is_noise[len(self._outputs.moved) :] = 0
        self._residuals = (is_noise * errors / deviations).astype(np.float32)
        self._mean_residual = self._residuals[:, at].mean(axis=1, keepdims=True)

    def step(self, pairs: Matrix, rows: Indices) -> Prediction:
        """From (members, n, numbers) of states and actions, with the noise of these n rows."""
        out, rows = self._outputs, self._noise_rows[rows % len(self._noise_rows)]
        inputs = self._inputs(pairs.reshape(-1, pairs.shape[-1])).reshape(*pairs.shape[:2], -1)
        means, spreads, risk, *logits = self._predicted(tensor(inputs))
        deviations = np.exp(spreads / 2)
        # The mean of a step's draws would be most of the rollouts' error, so it is the whole log's.
        noise = self._residuals[:, rows]
        noise += self._mean_residual - noise.mean(axis=1, keepdims=True)
        amounts = np.clip(means + deviations * noise, *self._range)
        amounts[..., len(out.moved) :] += self._reward_bias
        changes, rewards = np.split(self._mean + self._scale * amounts, [len(out.moved)], axis=-1)

        states = pairs[..., : len(self.bounds.low)].copy()
        states[..., out.copied] = pairs[..., out.originals]
        states[..., out.moved] += changes
        states[..., out.whole] = states[..., out.whole].round()
        for at, (column, levels) in enumerate(out.levels.items()):
            below = softmax(logits[at], axis=-1).cumsum(-1)[..., :-1]
            states[..., column] = levels[(below < self._quantiles[:, rows, at, None]).sum(-1)]
        ending = self._least_risk + self._risk_scale * expit(risk[..., 0])
        survival = ~self.bounds.end(states) * (1 - ending).clip(0)
        states = np.clip(states, self.bounds.low, self.bounds.high)
        unlogged = self._inputs.are_beyond(pairs, first=states.shape[-1])
        return Prediction(states, rewards, survival, self._overall(deviations), unlogged)

    def _overall(self, deviations: Matrix) -> Matrix:
        """Of the changes and the first outcome."""
        own = deviations[..., : len(self._outputs.moved) + 1]
        return np.asarray(np.sqrt(np.square(own).mean(axis=-1)))


def _held_out(n: int) -> Mask:
    period = round(max(1 / HELD_OUT_SHARE, n / MOST_HELD_OUT))
    return np.asarray(np.arange(n) // min(HELD_OUT_BLOCK, max(n // 100, 1)) % period == period // 2)


def _calibrated(risks: Matrix, ended: Mask, rows: LoggedRows) -> tuple[float, Matrix]:
    """A constant, and a scale for each member's risks, that give the log's number of ends.

    Risks that do not foretell the ends are noise, and the constant takes their place.
    """
    weight, held = rows.weight * rows.linked, _held_out(len(ended)) & rows.linked
    for among, least in zip((held, rows.linked), RISK_SCORES, strict=True):
        own = risks.mean(axis=0)[among]
        own -= own.mean() if len(own) else 0
        if own @ ended[among] > least * np.linalg.norm(own) * ended.std():
            return 0.0, np.asarray(weight @ ended / (risks @ weight))[:, None]
    return float(weight @ ended / (weight.sum() or 1)), np.zeros((MEMBERS, 1))


def _quantiles(logits: list[Matrix], codes: Indices, rng: np.random.Generator) -> Matrix:
    """For each member, row and drawn column, a uniform number that would draw the logged code."""
    quantiles = np.empty((MEMBERS, *codes.shape), np.float32)
    for column, own in enumerate(logits):
        probabilities, place = softmax(own, axis=-1), codes[None, :, column, None]
        upper, mass = (
            np.take_along_axis(each, place, -1)[..., 0]
            for each in (probabilities.cumsum(-1), probabilities)
        )
        quantiles[..., column] = upper - mass * rng.uniform(0.001, 0.999, len(codes))
    return cast(Matrix, quantiles)
