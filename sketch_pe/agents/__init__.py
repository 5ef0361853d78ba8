"""The learners. A new one is a file with a `Learner` in it, and an entry in `AGENTS`."""

from typing import Any

from sketch_pe.agents.atd_l import LeftSketchedATD
from sketch_pe.agents.atd_p import ProjectedATD
from sketch_pe.agents.atd_svd import LowRankATD
from sketch_pe.agents.base import Agent, Learner
from sketch_pe.agents.brm import BellmanResidual
from sketch_pe.agents.custom import CustomLearner
from sketch_pe.agents.emphatic_td import EmphaticTD
from sketch_pe.agents.engine.described import described
from sketch_pe.agents.gtd2 import GTD2
from sketch_pe.agents.lstd import LSTD
from sketch_pe.agents.lstd_krylov import MatrixFreeLSTD
from sketch_pe.agents.lstd_l import LeftSketchedLSTD
from sketch_pe.agents.lstd_p import ProjectedLSTD
from sketch_pe.agents.td import TD
from sketch_pe.agents.tdc import TDC
from sketch_pe.agents.tdrc import TDRC
from sketch_pe.agents.tlstd import TruncatedLSTD
from sketch_pe.agents.true_online_td import TrueOnlineTD
from sketch_pe.core.checks import choose, keyword_options, known_options
from sketch_pe.core.state import Saved

_LEARNERS: list[type[Learner]] = [
    TD,
    TrueOnlineTD,
    EmphaticTD,
    TDC,
    GTD2,
    TDRC,
    LSTD,
    ProjectedLSTD,
    LeftSketchedLSTD,
    ProjectedATD,
    LeftSketchedATD,
    TruncatedLSTD,
    LowRankATD,
    MatrixFreeLSTD,
    BellmanResidual,
]
AGENTS = {learner.name: learner for learner in _LEARNERS}
for _learner in _LEARNERS:
    _learner.__doc__ = described(_learner)


def make_agent(name: str, n_features: int, *, seed: int | None = None, **options: Any) -> Learner:
    kind = choose("agent", name, AGENTS)
    known_options(kind.name, kind, options)
    if "seed" in keyword_options(kind):
        options["seed"] = seed
    return kind(n_features, **options)


def as_learner(agent: Agent) -> Learner | CustomLearner:
    # A subclass that overrides `update` or `predict` expects them to be called.
    kind = type(agent)
    if isinstance(agent, Learner) and (kind.update, kind.predict) == (
        Learner.update,
        Learner.predict,
    ):
        return agent
    return CustomLearner(agent)


def rebuild_agent(saved: Saved) -> Learner:
    return choose("agent", saved.value("name", str), AGENTS).rebuild(saved)
