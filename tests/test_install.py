"""What a new process pays, and what it can do without."""

import os
import subprocess
import sys

import pytest

HEAVY = "{'torch', 'matplotlib', 'numba', 'dask', 'minari'} & set(sys.modules)"
LEARN = """
import gymnasium as gym, sketch_pe as spe
env = gym.make("PuddleWorld-v0")
print(spe.evaluate(env, features="tiles", steps=600, seed=0).value(env.reset(seed=0)[0]))
"""


def python(code, cwd=None, **environment):
    command = [sys.executable, "-B", "-c", f"import sys\n{code}"]
    return subprocess.run(
        command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "code",
    [
        "import sketch_pe",
        "from sketch_pe.cli import app; app(['evaluate', '--help'], standalone_mode=False)",
    ],
)
def test_importing_and_help_load_nothing_heavy(code):
    assert python(f"{code}\nprint({HEAVY})").stdout.splitlines()[-1] == "set()"


def test_a_second_run_compiles_nothing():
    python(LEARN)
    watched = "from numba.core import event\nwith event.install_recorder('numba:compile') as seen:"
    second = python(f"{watched}\n    exec({LEARN!r})\nprint(len(seen.buffer))")
    assert second.stdout.splitlines()[-1] == "0"


def test_it_works_with_nowhere_to_cache(tmp_path):
    (tmp_path / "home").touch()
    code = """
import scipy.sparse, sketch_pe as spe
x = scipy.sparse.csr_array([[1.0]])
agent = spe.TD(1, alpha=0.5)
agent.update(spe.Transitions(x, 3, 0, x))
print(agent.weights)
"""
    result = python(code, tmp_path, SKETCH_PE_CACHE=str(tmp_path / "home" / "cache"))
    assert result.stdout == "[1.5]\n"
    assert result.stderr.endswith("set SKETCH_PE_CACHE to a writable folder.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize(
    ("extra", "module", "code"),
    [
        ("dask", "distributed", "main(['reproduce', '2', '--scheduler', 'tcp://127.0.0.1:1'])"),
        ("sb3", "stable_baselines3", "main(['compare', 'PuddleWorld-v0', '--train', 'ppo'])"),
        ("minari", "minari", "spe.record(gym.make('PuddleWorld-v0'), dataset_id='a-v0', steps=9)"),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(extra, module, code, tmp_path):
    imports = "import gymnasium as gym, sketch_pe as spe; from sketch_pe.cli import main"
    result = python(f"sys.modules[{module!r}] = None\n{imports}\n{code}", tmp_path)
    assert f"pip install '.[{extra}]'" in result.stderr


def test_ctrl_c_ends_a_command_that_is_deep_in_native_code():
    code = """
import hashlib, os, signal, threading
from sketch_pe.cli import app, main

@app.command()
def busy():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        hashlib.pbkdf2_hmac("sha512", b"", b"", 10**7)
    finally:
        print("waited for the call")

sys.argv[1:] = ["busy"]
main()
"""
    result = python(code)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "")
