"""What `help` says of every learner: the notation, each option, and an example."""

from inspect import cleandoc, signature

OPTIONS = {
    "n_features": "The length of a row of features.",
    "k": "The rank of the sketch or SVD, by default 50. A larger one is slower and more accurate.",
    "lambda_": "The trace's decay λ, from 0 for one-step targets to 1 for whole returns.",
    "trace": "'accumulating', e ← ρ(cλe + x), or 'replacing', e ← ρ·max(cλe, x).",
    "cutoff": "Â⁺ leaves out singular values below this share of the largest.",
    "alpha": "The step size α. By default it follows the scale of the features.",
    "beta": "The secondary weights' step size β. By default it follows the scale of the features.",
    "eta": "The first-order step size η. By default each feature's shrinks with its visits, the\n"
    "        level of the values is solved for, and the weights are a running average.",
    "xi": "The inverse ξ of the ridge. By default it follows the scale of the features.",
    "half_life": "Forget: a step counts half as much this many steps later. By default all count\n"
    "        alike.",
    "sketch": "S: a (k, n_features) matrix, or a name such as 'gaussian' or 'count'.",
    "left_sketch": "A sketch in place of S on the left of A, or 'identity'.",
    "right_sketch": "The same on the right of A.",
    "seed": "Seeds a sketch that is given by name.",
    "initial_weights": "The weights to start from, by default zeros.",
    "tolerance": "A read stops once ‖b − (A + I/ξ)w‖ is this share of ‖b‖,",
    "max_passes": "or after this many passes through the data.",
}

TEMPLATE = """{summary}

A step goes from x to x′ with discount γ′, and d = x − γ′x′. Its error is δ = r − dᵀw, e is the
trace, c the discount on entering x, ρ the importance ratio, A = Σ e dᵀ and b = Σ r e.
`update` learns, and `weights` and `predict` give the result.

Args:
{options}

Example:
    Two states in turn pay 1 each, and the second ends the episode.

    >>> x, agent = np.tile(np.eye(2), (500, 1)), spe.{name}(2)
    >>> agent.update(spe.Transitions(x, 1.0, x @ [0.9, 0.0], x[:, ::-1]))
    >>> agent.predict(np.eye(2)).round(1)
    array([1.9, 1. ])
"""


def described(learner: type) -> str:
    """A learner's own docstring, completed."""
    options = "\n".join(f"    {name}: {OPTIONS[name]}" for name in signature(learner).parameters)
    summary = cleandoc(learner.__doc__ or "")
    if getattr(learner, "_takes_signals", False):
        summary += (
            "\nGiven rewards of shape (T, m), it learns m signals, with weights of shape (d, m)."
        )
    return TEMPLATE.format(summary=summary, options=options, name=learner.__name__)
