"""Matrix factorization against scikit-surprise's SVD: time to its test RMSE, at rank 32.

Both read the same file of generated ratings. mpips is timed as a whole process, for as many epochs
as it needs; scoring is not timed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import Report, ask_peer, interleave, run_mpips
from planted_ratings import write_ratings
from training import first_epoch, train

RANK = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    count = options.ratings
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "run")
        data, test = write_ratings(folder, count, 100_000, count // 100, count // 500, rank=8)
        command = ["mf", data, "--rank", RANK]
        curve = train(out, *command, "--test", test)

        def race() -> dict[str, float]:
            peer = ask_peer("surprise_svd", data, test, RANK)
            epochs = first_epoch(curve, lambda e: e["test"]["rmse"] <= peer["rmse"])["epoch"]
            seconds = train(out, *command, "--epochs", epochs)["process"]
            rmse = json.loads(run_mpips("evaluate", out, test).stdout)["rmse"]
            return peer | {"ours": seconds, "our rmse": rmse, "epochs": epochs}

        found = interleave({"race": race}, options.repeats)["race"]
    report = Report("mf")
    whole = found["load"] + found["fit"]
    label = "MF to equal RMSE: against scikit-surprise"
    report.ratio(label, whole, found["ours"], "s", at_least=5, runs=options.repeats)
    report.ratio("MF: against scikit-surprise's fit alone", found["fit"], found["ours"], "s")
    report.figure(
        "MF: test RMSE above scikit-surprise's",
        found["our rmse"] - found["rmse"],
        at_most=0.002,
        of=f"{found['our rmse']:.4f} - {found['rmse']:.4f}, after {found['epochs']} epochs",
    )
    report.finish()


if __name__ == "__main__":
    main()
