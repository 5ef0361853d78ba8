import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.envs import ENVS, acrobot, acrobot_training, builtin, energy, make_env
from sketch_pe.features import make_features
from sketch_pe.sources.collect import collect


def step_from(env_id, state, action, seed=0):
    env = gym.make(env_id)
    env.reset(seed=seed, options={"state": state})
    return env.step(action)


@pytest.mark.parametrize("env_id", ENVS)
class TestEveryEnv:
    def test_passes_gymnasiums_checker(self, env_id):
        check_env(gym.make(env_id).unwrapped)

    def test_passes_sb3s_checker(self, env_id):
        pytest.importorskip("stable_baselines3.common.env_checker").check_env(gym.make(env_id))

    def test_pictures_follow_the_state(self, env_id):
        env = gym.make(env_id, render_mode="rgb_array")
        run = next(collect(env, steps=40, seed=0))
        pictures = set()
        for state in run.observations[run.source][::8]:
            observation, _ = env.reset(options={"state": state})
            assert_allclose(observation, state)
            picture = env.render()
            assert (picture.shape, picture.dtype) == ((400, 400, 3), np.uint8)
            pictures.add(picture.tobytes())
        assert len(pictures) > 1

    def test_bad_states_and_actions_change_nothing(self, env_id):
        env = gym.make(env_id).unwrapped
        env.reset(seed=0)
        before = env.state.copy()
        for state in before * math.nan, np.append(before, 0), before + 1e39, "here":
            with pytest.raises(ValueError, match="A state of"):
                env.reset(options={"state": state})
        out_of_range = [-1, env.action_space.n, 0.5] if not env.action_space.shape else []
        for action in math.nan, None, np.zeros(17), *out_of_range:
            with pytest.raises(ValueError, match="An action of"):
                env.step(action)
        assert_array_equal(env.state, before)

    def test_compiled_runs_equal_stepped_ones_in_any_chunks(self, env_id):
        env = gym.make(env_id, max_episode_steps=50)
        stepped = collect(gym.Wrapper(env), steps=230, seed=3, chunk_steps=230)
        expected = transitions(stepped)
        for chunk_steps in 1, 50, 1000:
            actual = transitions(collect(env, steps=230, seed=3, chunk_steps=chunk_steps))
            for ours, theirs in zip(actual, expected, strict=True):
                assert ours.dtype == theirs.dtype
                assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def test_puddle_world_is_drawn_with_the_agent_where_it_is():
    env = gym.make("PuddleWorld-v0", render_mode="rgb_array")
    env.reset(options={"state": (0.8, 0.25)})
    down, across = (env.render() == (0xD9, 0x48, 0x2B)).all(axis=2).nonzero()
    assert_allclose([across.mean(), down.mean()], [0.8 * 400, 0.75 * 400], atol=1)


def transitions(chunks):
    columns = [
        (
            *(c.observations[c.source + i] for i in (0, 1)),
            c.actions,
            c.reward,
            c.terminated,
            c.first,
        )
        for c in chunks
    ]
    return [np.concatenate(column) for column in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    ("name", "preset", "n_features", "active"),
    [
        ("MountainCar", "rbf", 1024, None),
        ("MountainCar", "tiles", 1024, 10),
        ("PuddleWorld", "rbf", 1024, None),
        ("PuddleWorld", "tiles", 1024, 10),
        ("PuddleWorld", "spline", 1024, None),
        ("PuddleWorld", "tiled-rbf", 1024, None),
        ("Acrobot", "rbf", 14_400, None),
        ("Acrobot", "tiles", 32_768, 48),
        ("EnergyAllocation", "tiles", 8192, 800),
    ],
)
def test_presets_have_the_papers_sizes(name, preset, n_features, active):
    env = gym.make(f"sketch_pe/{name}-v0")
    options = builtin(env).feature_presets[preset]
    features = make_features(space=env.observation_space, seed=0, **options)
    assert features.n_features == n_features
    if active:
        assert features([env.reset(seed=0)[0]]).sum() == active


def test_mountain_car_keeps_in_step_with_gymnasiums():
    ours, theirs = gym.make("sketch_pe/MountainCar-v0"), gym.make("MountainCar-v0").unwrapped
    policy, hit_the_wall = spe.behaviour_policy(ours, seed=0), False
    for seed in range(5):
        observation, _ = ours.reset(seed=seed)
        theirs.reset()
        theirs.state, terminated = ours.unwrapped.state.copy(), False
        while not terminated:
            action = policy(observation)
            observation, reward, terminated, _, _ = ours.step(action)
            expected, *rest = theirs.step(action)
            assert_allclose(observation, np.minimum(expected, 0.5), atol=1e-7)
            assert [reward, terminated] == rest[:2]
            hit_the_wall |= observation[0] <= -1.2
    assert hit_the_wall


def test_acrobot_with_one_substep_keeps_in_step_with_gymnasiums():
    ours, theirs = gym.make("sketch_pe/Acrobot-v0", substeps=1), gym.make("Acrobot-v1").unwrapped
    theirs.reset(seed=0)
    space, ends = ours.observation_space, 0
    space.seed(0)
    for action in np.arange(300) % 3:
        theirs.state = space.sample().astype(float)
        ours.reset(options={"state": theirs.state})
        _, reward, terminated, _, _ = ours.step(action)
        assert theirs.step(action)[1:3] == (reward, terminated)
        assert_allclose(ours.unwrapped.state, theirs.state, atol=1e-7)
        ends += terminated
    assert 0 < ends < 300


def test_acrobots_substeps_are_gymnasiums_steps_with_a_quarter_of_the_time():
    ours, theirs = gym.make("sketch_pe/Acrobot-v0"), gym.make("Acrobot-v1").unwrapped
    observation, _ = ours.reset(seed=0)
    theirs.reset()
    theirs.state, theirs.dt = ours.unwrapped.state.copy(), 0.05
    policy = spe.behaviour_policy(ours, seed=0)
    for _ in range(60):
        action = policy(observation)
        observation = ours.step(action)[0]
        for _ in range(4):
            theirs.step(action)
        assert_allclose(ours.unwrapped.state, theirs.state, atol=1e-7)


def test_acrobots_episodes_average_under_110_steps():
    env = gym.make("sketch_pe/Acrobot-v0")
    run = next(collect(env, steps=30_000, seed=0, chunk_steps=30_000))
    assert 60 < run.steps / run.terminated.sum() < 110
    assert len(builtin(env).policy_parameters) == acrobot.WEIGHTS + 3 * 25_028


def test_acrobots_training_is_seeded_and_learns():
    policy, lengths = acrobot_training.train(episodes=150, seed=1)
    assert np.mean(lengths[-30:]) < min(200, np.mean(lengths[:10]) / 2)
    assert acrobot_training.train(episodes=5, seed=1)[1] == lengths[:5]
    assert np.isfinite(policy).all()


@pytest.mark.parametrize(("spot", "depths"), [((0.3, 0.75), 1), ((0.45, 0.75), 2), ((0.8, 0.2), 0)])
def test_puddle_rewards_are_paid_at_the_new_position(spot, depths):
    (x, y), reward, *_ = step_from("PuddleWorld-v0", (spot[0] - 0.05, spot[1]), 1)
    assert_allclose((x, y), spot, atol=0.04)
    distances = [abs(y - 0.75), abs(x - 0.45)]
    if depths == 2:
        distances[0] = math.hypot(max(x - 0.45, 0), y - 0.75)
    assert reward == pytest.approx(-1 - 400 * sum(0.1 - d for d in distances[:depths]), abs=1e-4)


@pytest.mark.parametrize(
    ("env_id", "states", "values"),
    [
        ("sketch_pe/MountainCar-v0", [(-0.5, 0), (0, 0.05)], [-145.6, -12.4]),
        ("PuddleWorld-v0", [(0.1, 0.1), (0.8, 0.8)], [-207.6, -7.27]),
    ],
)
def test_values_match_an_independent_implementation(env_id, states, values):
    truth = spe.true_values(gym.make(env_id), states=states, n_rollouts=5_000, seed=0)
    assert (abs(truth.values - values) < 4 * truth.stderr + 0.05).all()
    assert (truth.method, truth.hit_horizon, truth.horizon_error) == ("compiled", 0, 0)


@pytest.mark.parametrize(
    ("state", "action", "reward", "storage"),
    [
        ((10, 7, 40, 1, 3), 0, 40 * 1, 15),
        ((29, 7, 40, 3, 3), 2, 40 * (3 + 2), 28),
        ((2, 1, 60, 6, 24), 5, 60 * (1 + 2), 0),
    ],
)
def test_energy_serves_demand_then_stores_and_sells(state, action, reward, storage):
    observation, paid, terminated, *_ = step_from("EnergyAllocation-v0", state, action)
    assert (paid, observation[0], observation[4]) == (reward, storage, (state[4] + 1) % 25)
    assert not terminated


def test_energys_exact_values_are_confirmed_by_rollouts():
    env, states = gym.make("EnergyAllocation-v0"), [(0, 1, 30, 0, 0), (15, 4, 50, 3, 0)]
    exact = spe.true_values(env, states=states)
    assert (exact.method, exact.stderr.any()) == ("exact", False)
    assert_allclose(exact.values, [13_476.02, 16_425.04], atol=0.01)

    exact = spe.true_values(env, gamma=0.9, n_states=40, seed=0)
    rolled = spe.true_values(env, gamma=0.9, n_states=40, n_rollouts=300, horizon=120, seed=0)
    assert_array_equal(rolled.observations, exact.observations)
    errors = (rolled.values - exact.values) / rolled.stderr
    assert abs(errors.mean()) < 0.6
    assert 0.6 < errors.std() < 1.4


def test_energys_laws_are_laws_and_its_states_are_whole():
    for cdf in energy.WIND_CDF, energy.PRICE_CDF, energy.DEMAND_CDF:
        assert cdf[-1] == pytest.approx(1)
    with pytest.raises(ValueError, match="whole numbers"):
        step_from("EnergyAllocation-v0", (0.5, 1, 30, 0, 0), 0)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("PudleWorld-v0", "PuddleWorld-v0"),
        ("cartpole-v1", "CartPole-v1"),
        ("sketch_pe/Acrobot-v1", "sketch_pe/Acrobot-v0"),
    ],
)
def test_an_unknown_id_suggests_the_nearest(typed, meant):
    with pytest.raises(ValueError, match=f"Did you mean '(sketch_pe/)?{meant}'"):
        make_env(typed)


def test_gymnasiums_own_ids_are_left_alone():
    assert builtin(gym.make("MountainCar-v0")) is None
    assert "Acrobot-v0" not in gym.registry
