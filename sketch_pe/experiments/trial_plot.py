"""The picture of `sketch-pe evaluate`: learning curves, and learned values beside the true ones."""

import numpy as np
from gymnasium.spaces import Box
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from sketch_pe.core.plotting import colour, new_figure, plain
from sketch_pe.envs import builtin
from sketch_pe.experiments.reports.drawing import Chart, Line, draw_panel
from sketch_pe.experiments.trial import LearnerRun, Trial
from sketch_pe.features.scaling import unbounded_dimensions

GRID_SIDE = 48
GRID_ROLLOUTS = 200
MAX_POINTS = 2000


def plot_trial(title: str, trial: Trial) -> Figure:
    learned = [run for run in trial.runs if run.estimate]
    space = trial.env.observation_space
    is_plane = isinstance(space, Box) and space.shape == (2,)
    n_maps = 1 + len(learned) if is_plane else 0
    columns = 4 if n_maps in (2, 5, 6) else 3
    figure, (curves, scatter, *maps) = new_figure(2 + n_maps, columns=columns, size=(4.3, 3.6))
    figure.suptitle(plain(f"{title}: {trial.steps:,} steps, γ = {trial.gamma:g}"))
    draw_panel(curves, Chart("Learning curves", "Steps", "RMSE", list(map(_line, trial.runs))))
    _draw_agreement(scatter, trial)
    if maps and isinstance(space, Box):
        _draw_maps(figure, maps, trial, space)
    for panel in curves, scatter, *maps:
        panel.title.set_fontsize(11)
    return figure


def _line(run: LearnerRun) -> Line:
    label = run.agent if run.estimate else f"{run.agent} (diverged)"
    errors = np.array(run.curve.errors)
    return Line(label, run.agent, np.array(run.curve.steps), errors, np.zeros_like(errors))


def _draw_agreement(panel: Axes, trial: Trial) -> None:
    states, values = trial.truth.observations[:MAX_POINTS], trial.truth.values[:MAX_POINTS]
    for run in trial.runs:
        if run.estimate:
            learned = run.estimate.predict(states)
            panel.scatter(values, learned, s=4, alpha=0.4, color=colour(run.agent), linewidths=0)
    panel.axline((values[0], values[0]), slope=1, color="#888888", linewidth=0.8)
    panel.set(title="On the scored states", xlabel="True value", ylabel="Learned value")


def _draw_maps(figure: Figure, panels: list[Axes], trial: Trial, space: Box) -> None:
    """Surfaces where the oracle is fast and can start anywhere; else the scored states."""
    on_grid = builtin(trial.env) is not None and trial.actor is None
    on_grid = on_grid and not unbounded_dimensions(space)
    truth = trial.truth
    if on_grid:
        across, up = np.linspace(space.low, space.high, 2 * GRID_SIDE + 1)[1::2].T
        grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
        truth = trial.true_values(states=grid, n_rollouts=GRID_ROLLOUTS)
    states = np.asarray(truth.observations)
    surfaces = {"True values": truth.values}
    for run in trial.runs:
        if run.estimate:
            label = f"{run.agent}, RMSE {run.curve.errors[-1]:.3g}"
            surfaces[label] = run.estimate.predict(states)
    norm = Normalize(truth.values.min(), truth.values.max())
    for panel, (label, values) in zip(panels, surfaces.items(), strict=True):
        drawn: Collection
        if on_grid:
            drawn = panel.pcolormesh(across, up, values.reshape(GRID_SIDE, -1), norm=norm)
        else:
            drawn = panel.scatter(states[:, 0], states[:, 1], c=values, s=10, norm=norm)
        panel.set(title=label, xlabel="observation[0]", ylabel="observation[1]")
    if on_grid:
        visited = np.asarray(trial.truth.observations[:MAX_POINTS])
        panels[0].scatter(
            visited[:, 0], visited[:, 1], s=1.5, color="black", alpha=0.35, linewidths=0
        )
        panels[0].set_title("True values; dots are the scored states")
    figure.colorbar(drawn, ax=panels[0], label="Value")
