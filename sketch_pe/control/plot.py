"""The picture of an LSPI run: return by iteration."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sketch_pe.control.result import LSPIResult
from sketch_pe.core.plotting import colour, new_figure, plain
from sketch_pe.sources.policies.fitted import LinearPolicy


def plot_returns(env_id: str, agent: str, result: LSPIResult) -> Figure:
    figure, (panel,) = new_figure(size=(6.0, 3.8))
    iterations, ink = range(1, result.iterations + 1), colour(agent)
    panel.plot(iterations, result.returns, "o-", color=ink, markersize=4, label=plain(agent))
    if result.policies:
        kept = result.policies.index(result.policy)
        ring = {"markersize": 12, "markerfacecolor": "none", "label": "the policy returned"}
        panel.plot(kept + 1, result.returns[kept], "o", color=ink, **ring)  # type: ignore[arg-type]
    exact = isinstance(result.policy, LinearPolicy)
    panel.set(
        title=plain(f"LSPI on {env_id}: {result.status}"),
        xlabel="Iteration",
        ylabel="Exact value of the start state" if exact else "Mean return of the test episodes",
        xlim=(0.5, max(result.iterations, 1) + 0.5),
    )
    panel.margins(y=0.1)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False)
    return figure
