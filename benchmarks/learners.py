"""ATD-L against the plain baseline, and its rivals against ATD-L. Times include checking input."""

import copy
import time
import tracemalloc
from functools import partial

import numpy as np
import scipy.linalg
from scipy import sparse
from threadpoolctl import ThreadpoolController

import sketch_pe as spe
from benchmarks.baseline import indexed_atd_l, plain_atd_l
from benchmarks.harness import Figure, best_times
from benchmarks.tuned import truth_of
from benchmarks.workloads import domain, encoded, feed, fine_tiles, preset, user_arrays
from sketch_pe.agents.sketches import gaussian

K, LAMBDA, ETA = 50, 0.9, 1e-4


class Work:
    """A trajectory as arrays, and ways to time a step of it."""

    def __init__(self, env, features, steps):
        self.arrays = user_arrays(encoded(env, features, steps))
        self.steps, self.d = steps, features.n_features

    def in_float32(self):
        work = copy.copy(self)
        work.arrays = [each.astype(np.float32) if each.ndim == 2 else each for each in self.arrays]
        return work

    def job(self, agent):
        """One agent learns on and on, so that a step's time leaves out drawing the sketch."""
        return partial(feed, agent, self.arrays), self.steps

    def atd_l(self):
        return self.job(spe.LeftSketchedATD(self.d, k=K, lambda_=LAMBDA, eta=ETA, xi=1, seed=0))

    def baseline(self, steps):
        x, reward, discount, x_next = (column[:steps] for column in self.arrays[:4])
        x, x_next = (rows.toarray() if sparse.issparse(rows) else rows for rows in (x, x_next))
        rows = list(zip(x, reward, discount, x_next, strict=True))
        sketch = np.ascontiguousarray(gaussian(K, self.d, seed=0))
        return partial(plain_atd_l, rows, sketch, LAMBDA, ETA), steps

    def indexed_baseline(self, steps):
        x, reward, discount, x_next = (column[:steps] for column in self.arrays[:4])
        rows = list(zip(entries(x), reward, discount, entries(x_next), strict=True))
        return partial(indexed_atd_l, rows, gaussian(K, self.d, seed=0), LAMBDA, ETA), steps


def entries(rows):
    """Each sparse row's distinct columns, and its values in them."""
    rows = rows.copy()
    rows.sum_duplicates()
    cuts = rows.indptr[1:-1]
    return zip(np.split(rows.indices, cuts), np.split(rows.data, cuts), strict=True)


def over_indexed(ours, indexed):
    detail = f"{ours:.2f} against {indexed:,.0f} µs"
    return Figure("Over a baseline that indexes sparse rows", indexed / ours, "×", detail=detail)


def microseconds(*counted_jobs):
    jobs, counts = zip(*counted_jobs, strict=True)
    return 1e6 * np.array(best_times(*jobs)) / counts


def square_product(side=1500):
    matrix = np.random.default_rng(0).normal(size=(side, side))
    return partial(np.matmul, matrix, matrix, out=np.empty_like(matrix)), 2 * side**3


def on_tiles(car):
    small = Work(car, preset(car, "tiles"), 50_000)
    ours, plain, indexed = microseconds(
        small.atd_l(), small.baseline(500), small.indexed_baseline(500)
    )
    detail = f"{ours:.2f} against {plain:,.0f} µs"
    yield Figure("ATD-L over baseline, tiles, d = 1,024", plain / ours, "×", 150, detail=detail)
    yield over_indexed(ours, indexed)

    middle, large = (Work(car, fine_tiles(car, d), 50_000) for d in (2**15, 2**20))
    ours, at_million, plain, indexed = microseconds(
        middle.atd_l(), large.atd_l(), middle.baseline(30), middle.indexed_baseline(60)
    )
    detail = f"{ours:.2f} against {plain:,.0f} µs"
    yield Figure("The same, d = 32,768, 48 active", plain / ours, "×", 1200, detail=detail)
    yield over_indexed(ours, indexed)
    yield Figure(
        "A step at d = 2²⁰ over one at 32,768",
        at_million / ours,
        "×",
        at_most=3,
        detail=f"{at_million:.2f} µs",
    )
    tracemalloc.start()
    _ = large.atd_l()[0]().weights
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    share = peak / (8 * large.d * K)
    yield Figure("Peak memory at d = 2²⁰, over 8dk bytes", share, "×", at_most=2.5)


def on_rbfs(env, steps, target):
    work = Work(env, preset(env, "rbf"), steps)
    ours, single, plain, a_flop = microseconds(
        work.atd_l(), work.in_float32().atd_l(), work.baseline(steps // 20), square_product()
    )
    detail = f"{ours:.1f} against {plain:,.0f} µs"
    yield Figure(
        f"ATD-L over baseline, RBF, d = {work.d:,}", plain / ours, "×", target, None, detail
    )
    share, detail = 100 * 6 * work.d * K * a_flop / ours, f"of {1e-3 / a_flop:.0f} GFlop/s"
    yield Figure("Its share of GEMM speed, counting 6dk flops", share, "%", 70, detail=detail)
    yield Figure("In float32, over float64", ours / single, "×", 1.7, detail=f"{single:.1f} µs")


def on_two_threads(env):
    job, steps = Work(env, preset(env, "rbf"), 1000).atd_l()
    pools = ThreadpoolController()

    def shared():
        with pools.limit(limits=2):
            job()

    one, two = 1e6 * np.array(best_times(job, shared, clock=time.perf_counter)) / steps
    detail = f"{two:.0f} against {one:.0f} µs"
    yield Figure("Two threads over one, RBF, d = 14,400", one / two, "×", 1.6, detail=detail)


def float32_error(env, steps):
    features, truth = preset(env, "rbf"), truth_of(env)
    work, probes = Work(env, features, steps), features.encode(truth.observations)

    def rmse(work, options):
        agent = feed(spe.LeftSketchedATD(work.d, seed=0, **options), work.arrays)
        return np.sqrt(np.mean((agent.predict(probes) - truth.values) ** 2))

    for title, options in (("given", {"eta": ETA, "xi": 1}), ("left out", {})):
        double, single = rmse(work, options), rmse(work.in_float32(), options)
        title = f"Change in RMSE in float32, d = {work.d:,}, η {title}"
        yield Figure(title, 100 * abs(single / double - 1), "%", at_most=1, detail=f"{double:.3g}")


def rivals(car):
    core = np.random.default_rng(0).normal(size=(75, 75))
    for name, steps in (("tiles", 20_000), ("rbf", 4000)):
        work, short = (Work(car, preset(car, name), n) for n in (steps, 500))
        atd_l, lstd_p, atd_p, atd_svd, svd = microseconds(
            work.atd_l(),
            work.job(spe.ProjectedLSTD(work.d, seed=0)),
            work.job(spe.ProjectedATD(work.d, seed=0)),
            short.job(spe.LowRankATD(work.d)),
            (lambda: [scipy.linalg.svd(core) for _ in range(20)], 20),
        )
        yield Figure(f"lstd-p's step over atd-l's, {name}", lstd_p / atd_l, "×", at_most=1)
        yield Figure(f"atd-p's step over atd-l's, {name}", atd_p / atd_l, "×", at_most=1)
        detail = f"{atd_svd:.0f} against {svd:.0f} µs"
        title = f"atd-svd's step over an SVD of 75×75, {name}"
        yield Figure(title, atd_svd / svd, "×", at_most=1.5, detail=detail)


def sparse_td(car):
    sizes = [
        Work(car, spe.TileCoder(car.observation_space, tilings=10, tiles=10, size=d), 50_000)
        for d in (2**10, 2**20)
    ]
    small, large = microseconds(*(work.job(spe.TD(work.d)) for work in sizes))
    detail = f"{large:.2f} against {small:.2f} µs"
    yield Figure("td's step at d = 2²⁰ over 1,024, same rows", large / small, "×", detail=detail)


def first_order(car):
    for d in (2**10, 2**20):
        work = Work(car, spe.TileCoder(car.observation_space, tilings=10, tiles=10, size=d), 50_000)
        agents = [spe.TD(d, trace="replacing")]
        agents += [
            kind(d) for kind in (spe.TrueOnlineTD, spe.EmphaticTD, spe.TDC, spe.GTD2, spe.TDRC)
        ]
        td, *times = microseconds(*map(work.job, [spe.TD(d), *agents]))
        for agent, ours in zip(agents, times, strict=True):
            name = "td with replacing traces" if agent.name == "td" else agent.name
            title, detail = f"{name} over td, tiles, d = {d:,}", f"{ours:.2f} against {td:.2f} µs"
            yield Figure(title, ours / td, "×", at_most=3, detail=detail)


def default_step(car):
    for name, steps in (("tiles", 50_000), ("rbf", 4000)):
        work = Work(car, preset(car, name), steps)
        chosen, given = microseconds(work.job(spe.LeftSketchedATD(work.d, seed=0)), work.atd_l())
        title, detail = f"atd-l with η left out over η given, {name}", f"{chosen:.2f} µs"
        yield Figure(title, chosen / given, "×", detail=detail)


def against_swifttd(car):
    import swifttd

    work = Work(car, preset(car, "tiles"), 20_000)
    x, rewards = work.arrays[0], work.arrays[1].tolist()
    active = [row.tolist() for row in np.split(x.indices, x.indptr[1:-1])]
    # With no meta step and no decay, SwiftTD is true-online TD(λ).
    peer = swifttd.SwiftTDBinaryFeatures(work.d, LAMBDA, 1e-2, 0.99, 1e-5, 1.0, 1.0, 0.0, 1e-10)
    ours, theirs = microseconds(
        work.job(spe.TD(work.d, alpha=1e-2, lambda_=LAMBDA)),
        (lambda: list(map(peer.step, active, rewards)), work.steps),
    )
    detail = f"{ours:.2f} against {theirs:.2f} µs"
    yield Figure("td over swifttd 0.2.0, tiles, d = 1,024", theirs / ours, "×", 1, detail=detail)


def figures():
    car = domain("MountainCar")
    yield from on_tiles(car)
    yield from on_rbfs(car, 5000, target=14)
    yield from on_rbfs(domain("Acrobot"), 1000, target=12)
    yield from on_two_threads(domain("Acrobot"))
    yield from float32_error(car, 20_000)
    yield from float32_error(domain("Acrobot"), 3000)
    yield from rivals(car)
    yield from sparse_td(car)
    yield from first_order(car)
    yield from default_step(car)
    yield from against_swifttd(car)
