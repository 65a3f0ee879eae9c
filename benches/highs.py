"""Solves multiple-choice knapsacks from standard input with HiGHS, and times the solver alone.

Each option is [objective, use of the first limit, use of the second]. Dominated options are
removed before the clock starts, so HiGHS gets the tightest form of the problem.
"""

import json
import statistics
import sys
import time

import highspy

Option = list[float]
REPEATS = 3


def undominated(options: list[Option], limit: float) -> list[Option]:
    kept: list[Option] = []
    for option in sorted(options):
        beaten = any(other[1] <= option[1] and other[2] <= option[2] for other in kept)
        if option[1] <= limit and not beaten:
            kept.append(option)
    return kept


def solve(stages: list[list[Option]], limits: list[float]) -> tuple[float, float]:
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_rel_gap", 0.0)
    for limit in limits:
        solver.addRow(-highspy.kHighsInf, limit, 0, [], [])
    for stage, options in enumerate(stages):
        solver.addRow(1, 1, 0, [], [])
        for objective, first, second in options:
            solver.addCol(objective, 0, 1, 3, [0, 1, 2 + stage], [first, second, 1])
            solver.changeColIntegrality(solver.getNumCol() - 1, highspy.HighsVarType.kInteger)
    started = time.perf_counter()
    solver.run()
    return solver.getObjectiveValue(), time.perf_counter() - started


def main() -> None:
    results = []
    for problem in json.load(sys.stdin):
        limits = problem["limits"]
        stages = [undominated(options, limits[0]) for options in problem["stages"]]
        runs = [solve(stages, limits) for _ in range(REPEATS)]
        results.append([runs[0][0], statistics.median(seconds for _, seconds in runs)])
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
