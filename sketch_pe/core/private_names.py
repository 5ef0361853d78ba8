"""Every private name of another library that we rely on. A test fails when one of them changes."""

from typing import Any

from gymnasium.utils import RecordConstructorArgs

# A TimeLimit's count of steps, and its limit.
ELAPSED_STEPS, MAX_EPISODE_STEPS = "_elapsed_steps", "_max_episode_steps"
# Where a Gymnasium space or env keeps its generator. The public property would seed it.
SPACE_GENERATOR = "_np_random"
# The method by which an SB3 policy chooses its actions.
POLICY_PREDICT = "_predict"
# The option that has Numba count no references, in a kernel that makes no array.
NUMBA_UNCOUNTED: dict[str, Any] = {"_nrt": False}


def record_arguments(wrapper: RecordConstructorArgs, **arguments: Any) -> None:
    """Keep a wrapper's arguments for its spec as they are, since a feature map may be large."""
    RecordConstructorArgs.__init__(wrapper, _disable_deepcopy=True, **arguments)


def set_cache(dispatcher: Any, cache: Any) -> None:
    """Have a Numba function keep its machine code in this cache."""
    dispatcher._cache = cache


def struct_value(struct: Any) -> Any:
    """The LLVM value of a struct that was filled in through Numba."""
    return struct._getvalue()


def max_episode_steps(time_limit: Any) -> int:
    return int(getattr(time_limit, MAX_EPISODE_STEPS))


def renew_box2d_world(walker: Any) -> None:
    walker._destroy()
    walker.world = type(walker.world)()


def last_observations(model: Any) -> Any:
    """What an SB3 model's env showed it last."""
    return model._last_obs


def raw_observations(model: Any) -> Any:
    """Saved in an SB3 model's file. An on-policy model has them only under VecNormalize."""
    return model._last_original_obs


def has_forward_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
