"""What `trained` trains. It stands apart so that cached runs can be scored without PyTorch."""

import gymnasium as gym

QUICK = {"n_envs": 8, "n_steps": 256, "batch_size": 256, "learning_rate": 1e-3}
# Robots with many joints learn little from SB3's default noise in so few steps.
CALM = {"learning_rate": 5e-4, "n_epochs": 6, "policy_kwargs": {"log_std_init": -1.0}}
BREAKOUT = "benchmarks/Breakout-v0"
gym.register(BREAKOUT, "benchmarks.breakout:Breakout")
# What is not given here is SB3's default. Every policy is valued at the γ that it was trained for.
SETTINGS = {
    "CartPole-v1": {"steps": 30_000, "gamma": 0.95},
    "Pendulum-v1": {"steps": 150_000, "gamma": 0.95, "normalise": True, **QUICK},
    "Acrobot-v1": {"steps": 100_000, "gamma": 0.99, "normalise": True, **QUICK},
    "LunarLander-v3": {"steps": 100_000, "gamma": 0.99, "normalise": True, **QUICK},
    "Hopper-v5": {"steps": 60_000, "gamma": 0.99, "normalise": True, **QUICK},
    "PuddleWorld-v0": {"steps": 50_000, "gamma": 0.99, "normalise": True, **QUICK},
    "HalfCheetah-v5": {"steps": 400_000, "gamma": 0.99, "normalise": True, **QUICK, **CALM},
    "Ant-v5": {"steps": 250_000, "gamma": 0.99, "normalise": True, **QUICK, **CALM},
    BREAKOUT: {"steps": 300_000, "gamma": 0.99, "ent_coef": 0.01, **QUICK, "n_epochs": 4},
}
