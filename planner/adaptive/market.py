"""Recorded labels as a platform that a campaign can order from."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from planner.adaptive.campaign import Campaign
from planner.analysis.campaign_rivals import Deal
from planner.analysis.recorded import NO_LABEL
from planner.analysis.scores import Results
from planner.analysis.terms import EXPERT
from planner.model.checks import Flags, Ints
from planner.model.names import Name, id_key, name_key
from planner.model.problem import Source
from planner.support.errors import PlannerError
from planner.support.files import PathLike


class Market:
    """Sells each item's labels in the order dealt, passing over barred workers, and the truth as the expert's.

    An item's id is its place in the deal. The accounts here are the market's own, so nothing rests on what
    the campaign says that it spent.
    """

    def __init__(self, dealt: Deal) -> None:
        data = dealt.data
        if dealt.terms.has_expert and EXPERT in map(name_key, data.sources):
            raise PlannerError(
                f"The labels already have a source {EXPERT!r}. Rename it, or give no expert_cost."
            )
        self.dealt = dealt
        self.waves = 0
        self.sold = np.zeros(len(data.answer), dtype=bool)  # [label]
        self.sent = np.zeros(len(data.truth), dtype=bool)  # [item]: to the expert
        self.rounds = np.zeros(len(data.truth), dtype=np.int64)  # [item]: waves that ordered for it
        workers = [*map(id_key, data.workers), None]  # an unknown one is -1
        self._workers = pl.Series("worker", workers, pl.String).gather(data.annotator_worker)  # [annotator]
        self._answers = pl.Series("label", map(id_key, data.answers), pl.String)

    def start(self, path: PathLike, **settings: Any) -> Campaign:
        """A campaign on these items that knows only prices, caps and payoffs."""
        terms = self.dealt.terms
        sources = [
            Source(cost=terms.costs[name], name=name, max_labels=terms.cap_on(name))
            for name in self.dealt.data.sources
        ]
        if terms.expert_cost is not None:
            sources.append(Source(cost=terms.expert_cost, name=EXPERT, gold=True))
        items = range(len(self.sent))
        return Campaign.start(path, items=items, sources=sources, payoffs=terms.final_payoffs, **settings)

    def serve(self, campaign: Campaign) -> Iterator[int]:
        """Fill the campaign's orders until it has no more, giving each wave's number once that is recorded."""
        while (orders := campaign.order()).height:
            self.waves += 1
            self.rounds[orders["item"].to_numpy()] += 1
            barred = campaign.barred
            for (source,), own in orders.group_by("source", maintain_order=True):
                wanted = np.bincount(own["item"], own["add"]).astype(np.int64)  # [item]
                labels, unfilled = self._sell(source, wanted, barred.get(source, ()))
                if labels.height:
                    campaign.record(labels, source=source, holds="new")
                if len(unfilled):
                    campaign.release(unfilled.tolist(), source=source, again=False)
            yield self.waves

    def results(self, campaign: Campaign) -> Results:
        """What each item cost, once the campaign has no more to order."""
        data = self.dealt.data
        if not campaign.finished:
            raise PlannerError("The campaign is still waiting for labels, so it has no results.")
        decisions = campaign.decisions().sort("item")
        positions = {id_key(name): place for place, name in enumerate(self.dealt.terms.payoffs.actions)}
        action = decisions["action"].cast(pl.String).replace_strict(positions).to_numpy()
        labels = np.zeros(self.dealt.queues.shape[:2], dtype=np.int64)
        np.add.at(labels, (data.item[self.sold], data.annotator_source[data.annotator[self.sold]]), 1)
        return self.dealt.results(labels, self.sent.copy(), action, self.rounds)

    def answers(self, labels: Ints) -> Ints:
        """What these labels say, at the moment that they are sold."""
        return self.dealt.data.answer[labels]

    def _sell(self, source: Name, wanted: Ints, barred: Collection[Name]) -> tuple[pl.DataFrame, Ints]:
        """The labels, and the items that got fewer than they `wanted` [item]."""
        data = self.dealt.data
        items = np.flatnonzero(wanted)
        number = {id_key(name): place for place, name in enumerate(data.sources)}.get(id_key(source))
        if number is None:
            self.sent[items] = True
            return pl.DataFrame({"item": items, "label": self._answers.gather(data.truth[items])}), items[:0]
        queues = self.dealt.queues[items, number]
        for_sale = (queues != NO_LABEL) & ~self.sold[queues] & ~self._among(barred)[data.annotator[queues]]
        taken = for_sale & (for_sale.cumsum(axis=1) <= wanted[items, None])
        labels = queues[taken]
        table = pl.DataFrame(
            {
                "item": data.item[labels],
                "worker": self._workers.gather(data.annotator[labels]),
                "label": self._answers.gather(self.answers(labels)),
            }
        )
        if data.confidence is not None:
            table = table.with_columns(confidence=pl.Series(data.confidence[labels], nan_to_null=True))
        self.sold[labels] = True
        return table, items[taken.sum(axis=1) < wanted[items]]

    def _among(self, workers: Collection[Name]) -> Flags:
        """[annotator]"""
        return self._workers.is_in([id_key(worker) for worker in workers]).fill_null(False).to_numpy()
