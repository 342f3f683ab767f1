"""A simulated platform for campaigns."""

import numpy as np
import polars as pl

import planner

CLASSES = "no", "yes"
PAYOFFS = {"no": {"no": 0, "yes": -1}, "yes": {"no": -3, "yes": 0}}
SCHEMA = {"item": pl.Int64, "worker": pl.String, "label": pl.String, "source": pl.String}


def sources(**expert):
    return [
        planner.Source(cost=0.01, name="crowd", max_labels=8),
        planner.Source(cost=0.25, name="expert", gold=True, **expert),
    ]


class Platform:
    """Twenty workers, of whom the first `spammers` answer at random. `fooled` is the share of items that fool all."""

    def __init__(self, items, *, spammers=0, fooled=0.0, accuracy=0.88, seed=0):
        self.random = np.random.default_rng(seed)
        self.truth = (self.random.random(items) < 0.3).astype(int)
        self.looks = self.truth ^ (self.random.random(items) < fooled)
        self.accuracy = np.where(np.arange(20) < spammers, 0.5, accuracy)
        self.answered = [set() for _ in range(items)]
        self.rows = []

    def label(self, item, source, barred=(), worker=None):
        if source == "expert":
            return None, CLASSES[self.truth[item]]
        free = [w for w in range(20) if w not in self.answered[item] and f"w{w}" not in barred]
        chosen = int(worker[1:]) if worker else free[self.random.integers(len(free))]
        self.answered[item].add(chosen)
        return f"w{chosen}", CLASSES[self.looks[item] ^ (self.random.random() > self.accuracy[chosen])]

    def fetch(self, request):
        worker, answer = self.label(request.item, request.source, request.barred, request.worker)
        self.rows.append((request.item, worker, answer, request.source))
        return worker, answer

    def fill(self, orders, barred=()):
        rows = [
            (item, *self.label(item, source, barred, worker), source)
            for item, source, add, worker in orders.rows()
            for _ in range(add)
        ]
        self.rows += rows
        return pl.DataFrame(rows, SCHEMA, orient="row")

    def see_through(self, campaign, each_wave=lambda orders: None):
        while not campaign.finished:
            orders = campaign.order()
            each_wave(orders)
            campaign.record(self.fill(orders, campaign.barred["crowd"]))
        return campaign

    def bought(self, source):
        return sum(row[3] == source for row in self.rows)

    @property
    def spend(self):
        return 0.01 * self.bought("crowd") + 0.25 * self.bought("expert")

    def wrong(self, campaign):
        decided = campaign.decisions().sort("item")
        return (decided["action"].to_numpy() == "yes") != self.truth[decided["item"].to_numpy()]

    def cost(self, campaign):
        return (self.spend + self.wrong(campaign) @ (1 + 2 * self.truth)) / len(self.truth)


def start(folder, items, **options):
    options = {"payoffs": PAYOFFS, "sources": sources()} | options
    ids = range(items) if isinstance(items, int) else items
    return planner.Campaign.start(folder / f"campaign-{len(list(folder.iterdir()))}.db", items=ids, **options)
