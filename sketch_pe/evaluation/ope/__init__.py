"""Off-policy evaluation: what a policy is worth, from steps that another one took.

`run.py` has the whole flow. `lstd.py`, `importance.py` and `learners.py` are the estimators.
"""
