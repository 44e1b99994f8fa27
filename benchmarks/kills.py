"""Kill a program while it saves answers, again and again, and count what is lost.

python benchmarks/kills.py [KILLS]
"""

import itertools
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import calldensity as cd
from calldensity.review.folder import review_locked
from calldensity.review.labels import Answer
from calldensity.review.review import open_to_answer

KILLS_A_REVIEW = 25


def make_scores():
    start = np.arange(4000) * 3.0
    score = np.random.default_rng(0).normal(size=len(start))
    return cd.read_scores(pd.DataFrame({"file": "a.wav", "start": start, "end": start + 3, "score": score}))


def work(folder, pipe, seed):
    """Answer as the page does, or save a new round with its answers. Says what it begins and has done."""
    rng, review = np.random.default_rng(seed), cd.load_review(folder, scores=make_scores())
    if seed % 2:
        with review_locked(folder):
            journal = open_to_answer(folder)[1]
        while True:
            clip, label = rng.choice(review.drawn["clip"]), str(rng.choice(["yes", "no"]))
            answer = Answer(str(clip), label, "page", len(journal.history.of(clip)) + 1)
            pipe.send(("begun", [answer], len(review.drawn)))
            with review_locked(folder):
                journal.append([answer])
            pipe.send(("done", [answer], len(review.drawn)))
    states = [review]
    for _ in range(3):
        more = cd.draw_more(states[-1], 4, rng=rng)
        states.append(more.with_labels(more.sheet()[-3:].assign(label="no"), listener="sheet"))
    for before, after in itertools.pairwise(states):
        pipe.send(("begun", after.answers[len(before.answers) :], len(after.drawn)))
        after.save(folder)
        pipe.send(("done", after.answers[len(before.answers) :], len(after.drawn)))


def kill_once(context, folder, seed):
    """What one kill did: the last thing said before it, and whether anything was lost or half saved."""
    before = cd.load_review(folder)
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(folder, theirs, seed))
    child.start()
    theirs.close()
    said = [ours.recv()]
    time.sleep(np.random.default_rng(seed).uniform(0, 0.12))
    child.kill()
    child.join()
    try:
        while True:
            said.append(ours.recv())
    except EOFError:
        pass
    done = [message for message in said if message[0] == "done"]
    promised = {*before.answers, *(answer for _, answers, _ in done for answer in answers)}
    old_clips = done[-1][2] if done else len(before.drawn)
    after = cd.load_review(folder)
    whole = [(promised, old_clips), (promised | set(said[-1][1]), said[-1][2])]
    return Counter(
        kills=1,
        while_saving=int(said[-1][0] == "begun"),
        acknowledged=len(promised) - len(before.answers),
        lost=len(promised - set(after.answers)),
        half_saved=int((set(after.answers), len(after.drawn)) not in whole),
    )


def main(wanted):
    warnings.simplefilter("error")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "calldensity.review.folder", "pyarrow.parquet"])
    tally = Counter()
    with tempfile.TemporaryDirectory() as root:
        while tally["while_saving"] < wanted:
            folder = Path(root, str(tally["kills"] // KILLS_A_REVIEW))
            if not folder.exists():
                cd.draw(make_scores(), 60, design="log", rng=0).save(folder)
            tally.update(kill_once(context, folder, tally["kills"]))
    print(", ".join(f"{name.replace('_', ' ')} {count}" for name, count in tally.items()))
    return int(tally["lost"] + tally["half_saved"] > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
