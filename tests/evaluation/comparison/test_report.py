"""The web page of a comparison."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import sketch_pe as spe
from tests.evaluation.comparison.test_runs import SKILLS, throws

MARKUP = '<img src="x">{{ 6 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.marks = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " | ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *dict(attrs)}
        if tag == "i":
            self.marks.append(float(re.search(r"([\d.]+)%", dict(attrs)["style"])[1]))

    def handle_data(self, data):
        self.texts += [" ".join(data.split())] * bool(data.strip())


def offers(n=3000):
    """An offer gains 1 in the north, where one row in ten gets it, and loses 1 elsewhere."""
    rng = np.random.default_rng(0)
    north = rng.random(n) < 0.5
    offer = rng.random(n) < np.where(north, 0.1, 0.5)
    table = {"region": np.where(north, "north", MARKUP), "age": rng.integers(3, size=n) * 10.0}
    table["age"][:700] = np.nan
    table |= {"offer": offer * 1, "margin": offer * (2 * north - 1) + rng.normal(size=n)}
    return spe.Log.from_table(
        pd.DataFrame(table).assign(done=True),
        observations=["region", "age"],
        actions="offer",
        rewards="margin",
        terminations="done",
    )


def test_a_logs_page_has_the_verdict_and_what_it_rests_on(tmp_path):
    policies = {MARKUP: lambda row: 1, "north": lambda row: int(row["region"] == "north")}
    results = spe.compare(offers(), policies, gamma=1, seed=0)
    page = Page(results.report(tmp_path / "new" / "report.html", by=[]))
    assert str(results).splitlines()[-1].removeprefix("Verdict: ") in page.texts
    assert not page.tags & {"img", "script", "link", "src", "href"}
    assert MARKUP in page.texts
    assert "Rows: | 3,000 | . Episodes: | 3,000" in page.text
    assert "region | observation | label | 0 | age | observation | number | 700" in page.text
    overall, least = re.search(r"(\d+)% \| (\d+)%, where region is north", page.text).groups()
    assert (int(overall), int(least)) == pytest.approx((30, 10), abs=2)

    zero, low, dot, _, _, other = page.marks[:6]
    gain, least, _ = results.difference("north", "logged")
    expected = np.array([least, results.difference(MARKUP, "logged")[0]]) / gain
    assert (np.array([low, other]) - zero) / (dot - zero) == pytest.approx(expected, abs=0.01)

    spe.save(tmp_path / "results.npz", results)
    assert (
        Page(spe.load(tmp_path / "results.npz").report(tmp_path / "again.html")).text == page.text
    )


def test_a_logs_page_has_groups(tmp_path):
    results = spe.compare(offers(), {"all": lambda row: 1}, gamma=1, seed=0)
    page = Page(results.report(tmp_path / "report.html"))
    assert {"Gain by region", "Gain by age", "age: blank (700 episodes)"} <= {*page.texts}
    assert re.search(
        r"region: north \([\d,]+ episodes\) \| all \| [^|]+ \| surely better", page.text
    )
    assert "allowing for 6 groups" in page.text
    assert "img" not in page.tags
    assert "Gain by age" not in Page(results.report(tmp_path / "report.html", by="region")).texts


def test_an_envs_page_has_its_runs_and_metrics(tmp_path):
    page = Page(throws(SKILLS, minimise=True).report(tmp_path / "report.html"))
    assert {"Each policy less the best, b", "IQM"} <= {*page.texts}
    assert "Mean is_success at the end of an episode" in page.texts
    assert "Lower, to the left, is better" in page.text
    assert "What was read" not in page.texts
