"""Every feature beside its peer, with the quality of the answer: python benchmarks/speed.py [PART ...]

The parts are item, table, pipeline, commands, budgets, sweep and growth. The labels are simulated.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from timing import best_time, machine

import planner

MODERATION = planner.example("moderation")


def campaign(labels, workers=1_000, classes=2, seed=0):
    """Five labels an item, some items hard, with text ids. Returns the labels and the truth."""
    random, items = np.random.default_rng(seed), labels // 5
    truth = random.choice(classes, items, p=np.arange(classes, 0, -1) / sum(range(classes + 1)))
    item = np.repeat(np.arange(items), 5)
    worker = (
        random.integers(workers, size=(items, 1))
        + np.arange(5) * random.integers(1, max(workers // 5, 2), size=(items, 1))
    ).ravel() % workers
    right = (
        random.logistic(size=len(item))
        < random.normal(2, 1, items)[item] + random.normal(0, 0.7, workers)[worker]
    )
    answer = np.where(right, truth[item], (truth[item] + random.integers(1, classes, len(item))) % classes)
    frame = pl.DataFrame({"item": item, "worker": worker, "label": answer})
    return frame.select(pl.format(f"{name}-{{}}", name).alias(name) for name in frame.columns), truth


def fitted_policy(labels, *, difficulty=True, **limits):
    fitted = planner.fit(labels, difficulty=difficulty)
    return planner.solve(fitted.problem(planner.Payoffs.for_errors(list(fitted.prior)), cost=0.01, **limits))


def accuracy(decisions, truth):
    number = lambda column: decisions[column].str.split("-").list.last().cast(int).to_numpy()  # noqa: E731
    return f"accuracy {np.mean(number('action') == truth[number('item')]):.4f}"


def row(work, ours, peer=None, beside="", quality=""):
    def shown(seconds):
        return (
            f"{seconds * 1e6:.2f} us"
            if seconds < 1e-4
            else f"{seconds * 1e3:.1f} ms"
            if seconds < 1
            else f"{seconds:.2f} s"
        )

    against = f"{ours / peer:7.2f} x {beside} ({shown(peer)})" if peer else ""
    print(f"{work:<58}{shown(ours):>11} {against}  {quality}".rstrip(), flush=True)


def item():
    pilot, _ = campaign(50_000)
    labels = [(worker, label) for _, worker, label in pilot.head(5).rows()]
    ratios = dict.fromkeys(pilot.select("worker", "label").rows(), 0.7)

    def bare(labels):
        total = 0.0
        for label in labels:
            total += ratios[label]
        return total < -3.0 or total > 3.0

    for name, difficulty in ("two types", False), ("hard items", True):
        policy = fitted_policy(pilot, difficulty=difficulty)
        ours, peer = (
            min(timeit.repeat("f(labels)", globals={"f": f, "labels": labels}, number=20_000, repeat=15))
            / 20_000
            for f in (policy.decide, bare)
        )
        row(f"decide, five labels, {name}", ours, peer, "a bare loop", f"{policy.problem.types} types")


def table():
    grouped, truth = campaign(10_000_000)
    policies = {
        name: fitted_policy(grouped.head(200_000), difficulty=hard)
        for name, hard in [("two types", False), ("hard items", True)]
    }
    for order, labels in ("grouped", grouped), ("shuffled", grouped.sample(fraction=1, shuffle=True, seed=0)):
        peer = best_time(lambda labels=labels: labels.group_by("item").len(), least=5)
        for name, policy in policies.items():
            ours = best_time(lambda policy=policy, labels=labels: policy.decide_table(labels), least=5)
            row(
                f"decide_table, 10M labels, {order}, {name}",
                ours,
                peer,
                "group-by",
                accuracy(policy.decide_table(labels), truth),
            )


def in_own_process(*arguments):
    seconds, peak, added, *quality = subprocess.check_output(
        [sys.executable, __file__, "--child", *map(str, arguments)], text=True
    ).split()
    return float(seconds), float(peak), float(added), " ".join(quality)


def memory(field):
    return (
        next(
            int(line.split()[1])
            for line in Path("/proc/self/status").read_text().splitlines()
            if line.startswith(field)
        )
        / 1024
    )


def child(who, *sizes):
    """Time one job after a warm-up, and print its seconds, the peak and added memory, and its accuracy."""
    prepare = {
        "ours": lambda labels, truth: lambda: fitted_policy(labels).decide_table(labels),
        "cleanlab": cleanlab_job,
    }[who]
    prepare(*campaign(2_000, 20))()
    labels, truth = campaign(*map(int, sizes))
    job = prepare(labels, truth)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again, with the input in place
    before, start = memory("VmRSS"), time.perf_counter()
    decisions = job()
    seconds, peak = time.perf_counter() - start, memory("VmHWM")
    print(seconds, peak, peak - before, accuracy(decisions, truth))


def cleanlab_job(labels, truth):
    """Its input, a wide table and a model's probabilities, is prepared outside the timing."""
    from cleanlab import multiannotator

    codes = labels.select(pl.all().str.split("-").list.last().cast(int)).to_numpy()
    wide = np.full((len(truth), codes[:, 1].max() + 1), np.nan)
    wide[codes[:, 0], codes[:, 1]] = codes[:, 2]
    votes = np.ones((len(truth), 2))
    np.add.at(votes, (codes[:, 0], codes[:, 2]), 1)
    shares = votes / votes.sum(axis=1, keepdims=True)

    def job():
        quality = multiannotator.get_label_quality_multiannotator(
            wide, shares, verbose=False, return_detailed_quality=False, return_annotator_stats=False
        )
        multiannotator.get_active_learning_scores(wide, shares)
        action = quality["label_quality"]["consensus_label"].to_numpy().astype(int)
        return pl.DataFrame({"item": np.arange(len(truth)), "action": action}).cast(pl.String)

    return job


def pipeline():
    for workers in 50, 1_000:
        (ours, our_peak, our_added, quality), (peer, peak, added, theirs) = (
            in_own_process(who, 1_000_000, workers) for who in ("ours", "cleanlab")
        )
        note = (
            f"{peer / ours:.0f} times faster; peak {our_peak:.0f} MB against {peak:.0f}, "
            f"added {our_added:.0f} against {added:.0f}; {quality} against {theirs}"
        )
        row(f"fit, solve and decide_table, 1M labels, {workers:,} workers", ours, peer, "cleanlab", note)


def commands():
    command = str(Path(sys.executable).with_name("planner"))
    with tempfile.TemporaryDirectory() as folder:

        def run(*words, **environment):
            return subprocess.run(
                words, cwd=folder, check=True, capture_output=True, text=True, env=os.environ | environment
            )

        def timed(*words):
            return best_time(lambda: run(*words), least=7)

        planner.solve(MODERATION).save(Path(folder, "policy.json"))
        Path(folder, "labels.csv").write_text(
            "item,worker,label\n" + "".join(f"{i // 3},{i % 7},clean\n" for i in range(300))
        )
        light, heavy = (
            timed(sys.executable, "-c", f"import {names}")
            for names in ("numpy, polars", "numba, scipy.linalg")
        )
        row("planner --help", timed(command, "--help"), light, "import numpy, polars")
        row(
            "planner decide, 300 labels",
            timed(command, "decide", "policy.json", "labels.csv"),
            light,
            "import numpy, polars",
        )
        row(
            "planner plan --example moderation",
            timed(command, "plan", "--example", "moderation"),
            heavy,
            "import numba, scipy.linalg",
        )
        campaign(5_000, 50)[0].write_csv(Path(folder, "pilot.csv"))
        for words in (
            ["plan", "--example", "moderation"],
            ["fit", "pilot.csv", "-o", "crowd.json"],
            ["plan", "crowd.json", "--cost", "0.01", "--max-spend", "0.03"],
        ):
            start = time.perf_counter()
            said = run(command, *words, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)).stderr
            row(
                f"first run of planner {' '.join(words[:2])}",
                time.perf_counter() - start,
                quality=f"says that it compiles: {'Compiling' in said}",
            )
        campaign(1_000_000)[0].write_csv(Path(folder, "million.csv"))
        for words in (
            ["fit", "million.csv", "-o", "crowd.json"],
            ["plan", "crowd.json", "--cost", "0.01", "--max-spend", "0.03", "-o", "policy.json"],
            ["decide", "policy.json", "million.csv", "-o", "decisions.csv"],
            ["status", "policy.json", "million.csv"],
        ):
            row(
                f"planner {words[0]}, 1M labels", best_time(lambda words=words: run(command, *words), least=1)
            )


def budgets():
    skills = np.random.default_rng(0).beta([8, 7], [2, 3], (1_000, 2)).tolist()
    crowd = planner.Crowd.from_workers(
        {w: dict(zip(MODERATION.classes, s, strict=True)) for w, s in enumerate(skills)}
    )
    problem = planner.Problem(
        MODERATION.payoffs, prior=MODERATION.prior, sources=[planner.Source(crowd, cost=0.05)]
    )
    plain = best_time(lambda: planner.solve(problem))
    for spend in 0.05, 0.12, 0.25:
        spent = planner.solve(problem, max_spend=spend).forecast().spend
        row(
            f"solve within {spend} an item, 1,000 workers",
            best_time(lambda s=spend: planner.solve(problem, max_spend=s)),
            plain,
            "a plain solve",
            f"spends {spent:.4f}",
        )
    row(
        "frontier, 1,000 workers",
        best_time(lambda: planner.frontier(problem)),
        plain,
        "a plain solve",
        f"{planner.frontier(problem).height} points",
    )


def sweep():
    for labels, workers, classes, cap, sources in [
        (100, 1, 2, 1, 1),
        (10_000, 8, 2, 8, 1),
        (10_000, 10, 2, 10, 1),
        (10_000, 200, 2, 100, 1),
        (100_000, 300, 2, 10, 3),
        (100_000, 300, 5, 10, 1),
        (100_000, 300, 5, 5, 3),
        (100_000, 300, 20, 10, 1),
        (1_000_000, 100_000, 2, 10, 1),
    ]:
        table, truth = campaign(labels, workers, classes)
        costs = 0.01
        if sources > 1:
            number = pl.col("worker").str.split("-").list.last().cast(int)
            table = table.with_columns(
                source=pl.when(number == 0)
                .then(pl.lit("model"))
                .when(number < 3)
                .then(pl.lit("expert"))
                .otherwise(pl.lit("crowd"))
            )
            costs = {"model": 0.001, "expert": 0.05, "crowd": 0.01}
        gold = {f"item-{i}": f"label-{label}" for i, label in enumerate(truth[:200].tolist())}
        name = f"{labels:,} labels, {workers:,} workers, {classes} classes, cap {cap}, {sources} source(s)"
        fitted = planner.fit(table, gold)
        problem = fitted.problem(planner.Payoffs.for_errors(list(fitted.prior)), cost=costs, max_labels=cap)
        policy = planner.solve(problem)
        jobs = {
            "fit": lambda table=table, gold=gold: planner.fit(table, gold),
            "solve": lambda problem=problem: planner.solve(problem),
            "forecast": lambda policy=policy: planner.Policy(policy.problem, policy.plans).forecast(),
            "decide_table": lambda policy=policy, table=table: policy.decide_table(table),
        }
        times = ", ".join(f"{job} {timeit.timeit(work, number=1):.3f} s" for job, work in jobs.items())
        print(f"{name}\n    {times}; {accuracy(policy.decide_table(table), truth)}", flush=True)


def growth():
    """Fit, solve and decide, with ten times the labels and items, then ten times the workers."""
    for small, large in [
        ((1_000_000, 1_000), (10_000_000, 1_000)),
        ((1_000_000, 10_000), (1_000_000, 100_000)),
    ]:
        (before, low, _, _), (after, high, _, quality) = (
            in_own_process("ours", *sizes) for sizes in (small, large)
        )
        work = "{:,} labels, {:,} workers".format(*large)
        row(work, after, before, "{:,} and {:,}".format(*small), f"peak memory {high / low:.1f} x; {quality}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        child(*sys.argv[2:])
    else:
        print(machine())
        parts = {part.__name__: part for part in (item, table, pipeline, commands, budgets, sweep, growth)}
        for name in sys.argv[1:] or parts:
            parts[name]()
