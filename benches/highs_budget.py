"""Solves joint plans from standard input with HiGHS, one level after another.

Each option has what it `uses` of each limit, and what it `costs` in each level. A member takes
one option. The best total of each level becomes a limit for the levels after it.
"""

import json
import sys
import time

import highspy

Option = dict[str, list[float]]
SLACK = 1e-6


def solve(members: list[list[Option]], limits: list[float]) -> tuple[list[float], float]:
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_rel_gap", 0.0)
    solver.setOptionValue("mip_feasibility_tolerance", 1e-9)
    for limit in limits:
        solver.addRow(-highspy.kHighsInf, limit, 0, [], [])
    for member, own in enumerate(members):
        solver.addRow(1, 1, 0, [], [])
        rows = [*range(len(limits)), len(limits) + member]
        for option in own:
            solver.addCol(0, 0, 1, len(rows), rows, [*option["uses"], 1])
            solver.changeColIntegrality(solver.getNumCol() - 1, highspy.HighsVarType.kInteger)
    options = [option for own in members for option in own]
    columns = list(range(len(options)))
    totals: list[float] = []
    started = time.perf_counter()
    for level in range(len(options[0]["costs"])):
        costs = [option["costs"][level] for option in options]
        solver.changeColsCost(len(columns), columns, costs)
        solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            break
        totals.append(solver.getObjectiveValue())
        solver.addRow(-highspy.kHighsInf, totals[-1] + SLACK, len(columns), columns, costs)
    return totals, time.perf_counter() - started


if __name__ == "__main__":
    json.dump([solve(case["members"], case["limits"]) for case in json.load(sys.stdin)], sys.stdout)
