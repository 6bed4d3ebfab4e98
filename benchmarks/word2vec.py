"""jobs/word2vec.py against gensim's skip-gram with `corpus_file`, as whole processes.

The text is the dictionary in Debian's dict-gcide: its words in lower case, with an entry's
paragraph on each line. Both sides have their defaults, which agree in the dimension, window,
negatives, rarest word and epochs, and save their vectors. gensim scores both on its analogies.
"""

import argparse
import gzip
import re
import shutil
import tempfile
from pathlib import Path

from harness import ROOT, Report, ask_peer, interleave, run_mpips, run_python, time_peer, timed
from training import RANKS

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
PEER = "gensim_skip_gram"


def write_text(path: Path, share: float) -> None:
    paragraphs = gzip.decompress(DICTIONARY.read_bytes()).lower().split(b"\n\n")
    lines = (re.findall(b"[a-z]+", each) for each in paragraphs[: int(share * len(paragraphs))])
    path.write_bytes(b"".join(b" ".join(words) + b"\n" for words in lines if words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the text")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report = Report("word2vec")
    with tempfile.TemporaryDirectory(prefix="mpips-word2vec-") as scratch:
        text, out, ours, theirs = (Path(scratch, n) for n in ("text", "run", "run.vec", "gensim"))
        write_text(text, options.share)

        def train() -> None:
            shutil.rmtree(out, ignore_errors=True)
            run_python(ROOT / "jobs/word2vec.py", text, "--out", out, ranks=RANKS, timeout=900)

        racers = {
            "gensim": lambda: time_peer(PEER, "train", text, theirs, RANKS),
            "mpips": timed(train),
        }
        seconds = interleave(racers, options.repeats)
        run_mpips("export", out, ours, "--table", "words")
        own, peer = (ask_peer(PEER, "score", vectors)["accuracy"] for vectors in (ours, theirs))
    report.ratio("Skip-gram: against gensim", *seconds.values(), "s", at_least=1.5)
    parts = f"{own:.4f} - {peer:.4f}"
    report.figure("Skip-gram: analogies above gensim's", own - peer, at_least=0, of=parts)
    report.finish()


if __name__ == "__main__":
    main()
