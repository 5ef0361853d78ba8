"""Any log gives the steps that its rows spell out, and a damaged one those or a ValueError."""

import csv
import decimal
import io

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import sketch_pe as spe
from sketch_pe.sources.logs import rows as stored
from tests.support.logs import steps_of

NUMBERS = st.integers(-400, 400).map(lambda n: n / 8)
ROLES = ("observations", "actions", "rewards", "terminations", "episodes")
NAMES = {role: role for role in ROLES}
NO_NUMBERS = [None, np.nan, np.inf, "", " ", "n/a", "1..2", pd.NA, pd.NaT, 1j, [1, 2], {}, 10**400]


@st.composite
def logs(draw):
    """Columns of interleaved episodes, each of two rows or more."""
    lengths = draw(st.lists(st.integers(2, 4), min_size=1, max_size=4))
    order = draw(st.permutations([name for name, n in enumerate(lengths) for _ in range(n)]))
    ended = [name not in order[at + 1 :] and draw(st.booleans()) for at, name in enumerate(order)]
    kinds = NUMBERS, st.integers(0, 2), NUMBERS
    drawn = [[draw(kind) for _ in order] for kind in kinds]
    return dict(zip(ROLES, (*drawn, ended, list(order)), strict=True))


def spelled_out(columns):
    """(age, observation, action, reward, next observation, whether it terminates), row by row."""
    rows, steps = list(zip(*(columns[role] for role in ROLES), strict=True)), []
    for at, (seen, action, reward, ended, name) in enumerate(rows):
        age = sum(row[4] == name for row in rows[:at])
        later = [row[0] for row in rows[at + 1 :] if row[4] == name]
        if ended or later:
            steps.append((age, seen, action, reward, seen if ended else later[0], bool(ended)))
    return sorted(steps)


def held(log):
    return sorted((*step[1:-1], step[-1] == "end") for step in steps_of(log))


def as_csv(columns, **options):
    return pd.DataFrame(columns).to_csv(index=False, **options)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "log.csv"


@settings(max_examples=150)
@given(columns=logs(), entries=st.integers(1, 60), as_text=st.booleans())
def test_any_rows_in_any_batches_give_their_steps(columns, entries, as_text):
    if as_text:
        columns["episodes"] = ["run " + "x" * name for name in columns["episodes"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "BLOCK_ENTRIES", entries)
        assert held(spe.Log(**columns)) == spelled_out(columns)


@settings(max_examples=200)
@given(
    columns=logs(),
    data=st.data(),
    role=st.sampled_from(ROLES),
    junk=st.sampled_from(NO_NUMBERS),
    in_frame=st.booleans(),
)
def test_a_cell_that_is_no_number_is_refused_by_name(columns, data, role, junk, in_frame):
    if role in ("episodes", "actions"):
        # Most things can be a label.
        junk = data.draw(st.sampled_from([None, np.nan, "", " ", pd.NA, pd.NaT]))
    elif role == "observations" and in_frame:
        # A table's observation may be blank, and text beside one number may be a label.
        junk = np.inf
    # A cut episode's last reward may be blank too, and its action with it.
    rows = [
        at for at, name in enumerate(columns["episodes"]) if name in columns["episodes"][at + 1 :]
    ]
    row = data.draw(st.sampled_from(rows))
    columns[role] = np.array(columns[role], object)
    columns[role][row] = junk
    frame = pd.DataFrame({name: pd.Series(each, dtype=object) for name, each in columns.items()})
    with pytest.raises(ValueError, match=rf"{role}'?, row {row}\b"):
        spe.Log.from_table(frame, **NAMES) if in_frame else spe.Log(**columns)


@settings(max_examples=100)
@given(
    columns=logs(),
    role=st.sampled_from(ROLES),
    kind=st.sampled_from([np.float16, np.float32, np.longdouble, ">f8", object, str, bytes]),
)
def test_a_column_of_any_type_gives_the_same_steps(columns, role, kind):
    retyped = np.array(columns[role], float).astype(kind)
    assert held(spe.Log(**columns | {role: retyped})) == spelled_out(columns)


@given(columns=logs(), value=st.sampled_from([0.5, -1, 300, 1e39]), role=st.sampled_from(ROLES[:2]))
def test_a_value_that_a_given_space_cannot_hold_is_never_changed_to_fit(columns, value, role):
    columns[role] = [value] * len(columns[role])
    for space in Discrete(3), Box(0, 255, (), np.uint8), Box(-1, 1, ()):
        try:
            steps = held(spe.Log(**columns, **{f"{role[:-1]}_space": space}))
        except ValueError as error:
            assert f"{role}, row 0" in str(error)  # noqa: PT017
        else:
            assert steps == spelled_out(columns)


@settings(max_examples=60)
@given(columns=logs(), data=st.data(), put=st.sampled_from(["", ",", "\n", '"', "7", "x"]))
def test_a_changed_character_is_refused_or_read_as_it_stands(path, columns, data, put):
    text = as_csv(columns)
    at = data.draw(st.integers(text.index("\n") + 1, len(text) - 1))
    text = text[:at] + put + text[at + data.draw(st.sampled_from([0, 1, len(text)])) :]
    path.write_text(text)
    try:
        steps = held(spe.Log.from_table(path, **NAMES))
    except ValueError:
        return
    rows = [row for row in csv.reader(io.StringIO(text), quoting=csv.QUOTE_NONE) if any(row)][1:]
    cells = list(zip(*(row[:5] for row in rows), strict=True))
    if not all(cell.lstrip("-").isdigit() for cell in cells[1]):
        labels = sorted(set(cells[1]))
        cells[1] = [labels.index(cell) for cell in cells[1]]
    numbers = [[float({"True": 1, "False": 0}.get(c, c)) for c in each] for each in cells[:4]]
    assert steps == spelled_out(dict(zip(ROLES, (*numbers, cells[4]), strict=True)))


@given(columns=logs(), data=st.data(), flip=st.integers(1, 255))
def test_a_parquet_page_with_a_checksum_is_refused_if_it_changed(path, columns, data, flip):
    file = path.with_suffix(".parquet")
    rewards = np.array(columns["rewards"]) + np.pi
    options = {"write_page_checksum": True, "compression": None, "write_statistics": False}
    pd.DataFrame(columns | {"rewards": rewards}).to_parquet(file, **options)
    damaged = bytearray(file.read_bytes())
    damaged[damaged.index(rewards[0].tobytes()) + data.draw(st.integers(0, 7))] ^= flip
    file.write_bytes(damaged)
    with pytest.raises(ValueError, match="Cannot read"):
        spe.Log.from_table(file, **NAMES)


@given(columns=logs(), share=st.floats(0, 1, exclude_max=True), packed=st.booleans())
def test_a_truncated_parquet_or_gzip_file_is_refused(path, columns, share, packed):
    frame, file = pd.DataFrame(columns), path.with_suffix(".csv.gz" if packed else ".parquet")
    frame.to_csv(file) if packed else frame.to_parquet(file)
    whole = file.read_bytes()
    file.write_bytes(whole[: int(share * len(whole))])
    try:
        steps = held(spe.Log.from_table(file, **NAMES))
    except ValueError:
        return
    # Only gzip's trailer was lost.
    assert steps == spelled_out(columns)


def test_masked_and_decimal_cells():
    rows = {"observations": [0, 0, 0], "actions": [0, 0, 0]}
    with pytest.raises(ValueError, match="rewards, row 1, the cell is blank"):
        spe.Log(**rows, rewards=np.ma.masked_equal([1, -999, 2], -999))
    log = spe.Log(**rows, rewards=[decimal.Decimal("1.5")] * 3)
    assert [step[3] for step in held(log)] == [1.5, 1.5]
