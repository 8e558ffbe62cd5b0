"""`python -m benchmarks [NAME...]`. Each benchmark gets a process and a scratch folder of its own."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks import BENCHMARKS, run
from hoipipe.pipeline.output.printing import align_columns


def main() -> None:
    names, rows, failed = sys.argv[1:] or list(BENCHMARKS), [], False
    if unknown := set(names) - set(BENCHMARKS):
        raise SystemExit(
            f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(BENCHMARKS)}"
        )
    for name in names:
        print(f"running {name}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                rows += pool.submit(run, name).result()
            except SystemExit as error:
                print(error, file=sys.stderr)
                failed = True
    table = [["measure", "detail", "value", "target", "met", "peak MB"]]
    for row in rows:
        met = row.value <= row.target if row.at_most else row.value >= row.target
        target = f"{'≤' if row.at_most else '≥'} {row.target:g}"
        table.append(
            [
                row.measure,
                row.detail,
                f"{row.value:.2f}",
                target,
                "yes" if met else "NO",
                f"{row.megabytes:.0f}",
            ]
        )
    print(align_columns(table, 2))
    sys.exit(failed)


if __name__ == "__main__":
    main()
