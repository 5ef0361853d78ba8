"""From a messy CSV of past decisions to a verdict and a report, with no simulator.

    python examples/rank_from_csv.py

It first writes the log, of shops that reorder their stock more or less at random. As in a real
export, the file has semicolons, text, dates and blanks, and its rows are in no order.
"""

import csv
from datetime import date, timedelta

import numpy as np

import sketch_pe as spe

rng, rows = np.random.default_rng(0), []
for shop in range(150):
    place, demand = [("town", 3.5), ("village", 1), ("", 2)][shop % 3]
    stock = 5
    for week in range(52):
        orders, wanted = rng.random() < 0.3, rng.poisson(demand)
        shelved = 12 if orders else stock
        sold = min(wanted, shelved)
        profit = 2 * sold - 0.1 * shelved - 5 * orders
        seen = f"shop {shop}", date(2025, 1, 6) + timedelta(weeks=week), place, stock
        rows.append([*seen, "order" if orders else "wait", f"{profit:.2f}", wanted - sold])
        stock = shelved - sold
with open("shop.csv", "w", newline="") as file:  # noqa: PTH123
    table = csv.writer(file, delimiter=";")
    table.writerow(["Shop", "Week", "Place", "Stock", "Decision", "Profit", "Lost sales"])
    table.writerows(rows[at] for at in rng.permutation(len(rows)))

log = spe.Log.from_table(
    "shop.csv",
    observations=["Place", "Stock"],
    actions="Decision",
    rewards=["Profit", "Lost sales"],
    episodes="Shop",
    time="Week",
)
policies = {
    f"order below {level}": lambda row, level=level: "order" if row["Stock"] < level else "wait"
    for level in (1, 3, 7, 11)
}
results = spe.compare(log, policies, horizon=26, seed=0)
print(results)
for place, group in results.by("Place").items():
    gain, low, high = group.difference(group.best, "logged")
    print(f"{place or 'unknown'}: {group.best} gains {gain:.1f} ({low:.1f} to {high:.1f})")
results.plot("ranking.png")
results.report("report.html", by="Place")
print("Wrote ranking.png and report.html")
