"""From a CSV of past decisions to a ranked table of policies and a plot, with no simulator.

    python examples/rank_from_csv.py

It first writes the log, of a shop that reorders its stock more or less at random.
"""

import csv

import numpy as np

import sketch_pe as spe

rng = np.random.default_rng(0)
with open("shop.csv", "w", newline="") as file:  # noqa: PTH123
    table = csv.writer(file)
    table.writerow(["Shop", "Stock", "Decision", "Profit"])
    for shop in range(100):
        stock = 5
        for _ in range(60):
            orders = rng.random() < 0.3
            shelved = 12 if orders else stock
            sold = min(rng.poisson(2), shelved)
            profit = 2 * sold - 0.1 * shelved - 5 * orders
            table.writerow([shop, stock, "order" if orders else "wait", f"{profit:.2f}"])
            stock = shelved - sold

log = spe.Log.from_table(
    "shop.csv", observations="stock", actions="decision", rewards="profit", episodes="shop"
)
policies = {
    f"order below {level}": lambda stock, level=level: "order" if stock < level else "wait"
    for level in (1, 3, 7, 11)
}
results = spe.compare(log, policies, gamma=0.95, seed=0)
print(results)
results.plot("ranking.png")
print("Wrote ranking.png")
