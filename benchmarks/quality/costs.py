"""Columns with costs: dropneck's `--max-cost`, beside adding the column that gains most for its cost."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.quality.columns import SETS, Case, lead, ours
from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_selectors import Array, forward_selection

TABLES = ["telco-churn", "bank-marketing", "california-housing"]
MAX_COST = 15


def greedy(case: Case, costs: Array) -> Figures:
    rows = ~case.is_test
    columns = forward_selection(case.coded[rows], case.y[rows], MAX_COST, case.categorical, costs)
    return {"score": case.judge(case, np.sort(columns))}


def main() -> None:
    where = arguments(__doc__, TABLES)
    ledger, lines = Ledger(where.out / "costs.jsonl", where.resume), []
    for name in where.only:
        theirs, own = [], []
        for split, case in enumerate(SETS[name](where)):
            costs = np.random.default_rng(split).choice([1, 2, 3, 5, 8], case.table.shape[1])
            budget = {"max_cost": MAX_COST, "cost": dict(zip(case.table, costs.tolist(), strict=True))}
            theirs.append(ledger.run((name, split, "greedy"), partial(greedy, case, costs)))
            own.append(ledger.run((name, split, OURS), partial(ours, case, **budget)))
        peer, found = pd.DataFrame(theirs), pd.DataFrame(own)
        scores = peer.score.mean(), found.score.mean(), lead(found.score, peer.score), found.exported.mean()
        lines.append((name, *scores, f"{peer.seconds.mean():.0f} and {found.seconds.mean():.0f}"))
    show_table(("Table", "Greedy", OURS, "Lead", "Exported", "CPU seconds"), lines)


if __name__ == "__main__":
    main()
