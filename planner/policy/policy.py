"""The policy: what users hold after solving. Each method checks its arguments and hands over to one module."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from planner.deciding import decide as special
from planner.deciding.calibration import Calibration, uncalibrated
from planner.deciding.item import Decider, Decision, as_labels
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Ladder, plan_draws
from planner.engine import solvers
from planner.engine.plan import Plan
from planner.engine.stages import Stages
from planner.evaluate.evaluator import Follower
from planner.evaluate.forecast import Forecast, forecast
from planner.model import checks
from planner.model.checks import Floats
from planner.model.names import find
from planner.model.payoffs import Payoffs
from planner.model.problem import Problem
from planner.model.targets import Targets
from planner.policy import thresholds
from planner.support.errors import PlannerError
from planner.support.files import PathLike

if TYPE_CHECKING:
    import polars as pl

    from planner.tables import Layout


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """When to stop, what to buy and which action to take. Get one from `solve`, `load` or `threshold_policy`.

    A policy can be shared between threads, pickled, and used in a forked process. One that meets a budget
    or targets may mix `plans`, giving each its share of the items.
    """

    problem: Problem
    plans: tuple[Plan, ...]
    shares: tuple[float, ...] = (1.0,)
    targets: Targets = field(default_factory=Targets)
    calibration: Calibration | None = None

    def decide(
        self,
        labels: Iterable[Any] = (),
        *,
        prior: Mapping[Any, float] | None = None,
        score: float | Mapping[Any, float] | None = None,
        stakes: float | Mapping[Any, float] | None = None,
        available: Iterable[Any] | None = None,
        pending: int | Mapping[Any, int] | None = None,
        rounds_left: int | None = None,
        item: Any = None,
    ) -> Decision:
        """Decide one item.

        Parameters
        ----------
        labels
            Answers, (worker, answer) pairs or `Label` records. One worker's repeats count once.
        prior : mapping, optional
            This item's own odds or probabilities by class, before any labels.
        score : float or mapping, optional
            A classifier's raw score, or one for each class, for a `calibrated` policy.
        stakes : float or mapping, optional
            A factor on the cost of mistakes on this item, or one for each true class.
        available : iterable, optional
            Workers who could take the next label. The decision names the best who has not answered yet.
        pending : int or mapping, optional
            Source -> labels ordered and not yet back. They are taken off the order.
        rounds_left : int, optional
            Orders that can still be placed, counting one whose labels are `pending`. A policy with no `max_rounds`
            is solved again for that many.
        item : optional
            The item's id, which picks its plan in a mixed policy. Without it, the first plan decides.
        """
        if rounds_left is not None and self.problem.max_rounds is None:
            own = {"stakes": stakes, "available": available, "pending": pending, "item": item}
            return self._in_rounds(rounds_left).decide(
                labels, prior=prior, score=score, rounds_left=rounds_left, **own
            )
        decider = self.decider
        start = decider.start if prior is score is None else decider.start_at(self._prior(prior, score))
        if stakes is None and available is None and pending is None:
            evidence, usage = decider.tally(labels, start)
            if rounds_left is None and item is None:
                return decider.verdicts[usage](evidence)
            return decider.verdicts[usage, rounds_left, self.plan_of(item)](evidence)
        labels = as_labels(labels)
        factors = None if stakes is None else special.class_stakes(stakes, self.problem)[None]
        cases = decider.cases(labels, start, rounds_left, self.plan_of(item), factors)
        return special.decision(decider, next(self.ladder.groups(cases)), labels, available, pending)

    def decide_table(
        self,
        labels: Any,
        *,
        gold: Any = None,
        items: Any = None,
        rounds_left: int | None = None,
        layout: "Layout | None" = None,
        output: PathLike | None = None,
    ) -> Any:
        """Decide every item of a table of labels.

        Parameters
        ----------
        labels
            A path, a frame or a platform's export, with item, worker, label and, if need be, source.
            A Polars lazy frame, a folder of Parquet files or a Dask frame may be larger than memory.
            It is decided in parts, so its items come out in another order.
        gold : optional
            A table of item and label. Gold settles an item.
        items : optional
            A table with a row per item, labelled yet or not, and any of the columns prior_<class>, score,
            score_<class>, stakes, stakes_<class>, pending, pending_<source> and rounds_left.
        rounds_left : int, optional
            For items with no number of their own.
        layout : Layout, optional
            Column names and other reading options.
        output : path, optional
            A .csv, .tsv, .parquet or .jsonl file to write each part to as it is decided. Nothing is returned.

        Returns
        -------
        frame
            Of the kind that went in, or Polars: item, stop, action, reason, add (labels to order now), total
            (the new overlap), labels, p_<class>, value and gain.
        """
        from planner.batch.parts import decide_table

        return decide_table(self._in_rounds(rounds_left), labels, gold, items, rounds_left, layout, output)

    def rank(
        self,
        labels: Any,
        *,
        limit: int | None = None,
        worker: Any = None,
        gold: Any = None,
        items: Any = None,
        rounds_left: int | None = None,
        layout: "Layout | None" = None,
    ) -> Any:
        """The open rows of `decide_table`, best first, as far as `limit` labels reach.

        They are ranked by `gain_per_cost` or, for a `worker` who asks for work, by the `worth` of that
        person's label on the items that they have not labelled.
        """
        from planner.batch import labelled as sheet
        from planner.batch import table
        from planner.tables import as_kind

        limit = None if limit is None else checks.count(limit, "limit", high=10**15)
        read = sheet.read_sheet(self._in_rounds(rounds_left), labels, gold, items, rounds_left, layout)
        frame = table.ranked(read, limit) if worker is None else table.work_for(read, worker, limit)
        return as_kind(frame, read.labels.kind)

    def forecast(
        self,
        *,
        items: Any = None,
        prior: Mapping[Any, float] | None = None,
        score: float | Mapping[Any, float] | None = None,
        stakes: float | Mapping[Any, float] | None = None,
        actual: Problem | None = None,
        layout: "Layout | None" = None,
    ) -> Forecast:
        """What the policy will buy, spend and get wrong, as means for one item.

        Parameters
        ----------
        items : int or table, optional
            How many items, or a table of them as in `decide_table`. Adds an interval for their mean.
        prior, score, stakes : optional
            As in `decide`, for all the items.
        actual : Problem, optional
            How things really are, if not as planned: the same problem with another prior, payoffs or skills.
        """
        if all(option is None for option in (items, prior, score, stakes, actual)):
            return self._forecast
        priors = None if prior is None and score is None else self._prior(prior, score)[None]
        factors = None if stakes is None else special.class_stakes(stakes, self.problem)[None]
        if items is not None and not isinstance(items, Real):
            from planner.batch.item_columns import read_particulars

            own = read_particulars(items, self.problem, self.calibration, layout)
            if priors is not None and own.priors is not None:
                raise PlannerError("The items have priors or scores of their own, so drop prior= and score=.")
            priors, items = priors if own.priors is None else own.priors, len(own.items)
            factors = factors if own.stakes is None else own.stakes * (1 if factors is None else factors)
        count = None if items is None else checks.count(items, "items", low=1, high=10**15)
        return forecast(self, priors, factors, count, actual)

    def calibrated(self, items: Any, *, gold: Any, layout: "Layout | None" = None) -> "Policy":
        """This policy, able to take a classifier's raw scores.

        `items` has a column score, or score_<class> for each class, and `gold` the truth for some of its rows.
        """
        from planner.batch.item_columns import calibration_from

        return replace(self, calibration=calibration_from(items, gold, self.problem, layout))

    @property
    def value(self) -> float:
        """The expected payoff of a new item, net of spend."""
        plan, planned = self.plans[0], self.decide().value
        if self.targets or plan.thresholds:
            return self._forecast.value
        # With many types the solver sees merged outcomes and few courses, so the policy can beat its own estimate.
        better = plan.grid is None and self._forecast.value - 3 * self._forecast.error > planned
        return self._forecast.value if better else planned

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The value of the best possible policy lies between these two, and this policy earns the first.

        With a budget or targets they are under the `implied_payoffs`, so their gap is what matters.
        """
        plan = self.plans[0]
        perfect = float(self.problem.prevalence @ plan.payoffs.max(axis=1))
        upper, lower = (perfect - regret for regret in solvers.regret_range(self.stages, plan))
        if not self.targets:
            # Batches are merged for the bound too, so a value above it moves both ends.
            upper += max(self.value - lower, 0) if self.value > upper and not plan.thresholds else 0
            lower = self.value if plan.thresholds else min(lower, self.value)
        rounding = 1e-12 * (abs(perfect) + abs(lower))
        return lower - rounding, max(lower, upper) + rounding

    @property
    def error(self) -> float:
        """The most by which the value may fall short of the best possible."""
        return self.bounds[1] - self.bounds[0]

    @property
    def implied_payoffs(self) -> Payoffs:
        """Payoffs under which this policy is the best there is, with no budget or target."""
        matrix = np.average([plan.payoffs for plan in self.plans], axis=0, weights=self.shares)
        return Payoffs.from_matrix(matrix, classes=self.problem.classes, actions=self.problem.actions)

    def thresholds(self, of: Any = None, *, bought: int = 0) -> list[thresholds.Thresholds]:
        """Each stretch of odds over which labels are bought, for two types.

        The odds are of the class `of`, the first by default. Under a cap they depend on the labels `bought`.
        """
        return thresholds.thresholds(self.stages, self.plans[0], of, bought)

    def odds_table(self, of: Any = None, *, bought: int = 0) -> "pl.DataFrame":
        """The whole grid, for two types: odds, stop, action, value, labels_left. Save it with `write_csv`."""
        return thresholds.odds_table(self.stages, self.plans[0], of, bought)

    def vote_map(self, *, up_to: int = 10, source: Any = None) -> "pl.DataFrame":
        """For two classes, the decision after each count of votes from unnamed workers of one source."""
        from planner.policy.votes import vote_map

        return vote_map(self, checks.count(up_to, "up_to", high=100), source)

    def certainty_ratio(self, labels: Iterable[Any], *, of: Any) -> float:
        """The factor by which `labels` multiply the odds of the class `of`."""
        own = np.arange(len(self.problem.classes)) == find(of, self.problem.classes, "class")
        before, evidence = self.problem.prevalence, self.decider.tally(labels, self.decider.start)[0]
        after = self.decider.beliefs(evidence).reshape(len(own), -1).sum(axis=1)
        gained, lost = float(after @ own * (before @ ~own)), float(after @ ~own * (before @ own))
        return gained / lost if lost else math.inf if gained else 1.0

    def save(self, path: PathLike) -> None:
        """Write one JSON file, which `planner.load` reads."""
        from planner.policy.saved import save

        save(self, path)

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.problem)

    @cached_property
    def observations(self) -> ObservationModel:
        return ObservationModel(self.stages)

    @cached_property
    def decider(self) -> Decider:
        return Decider(self.observations, self.plans)

    @cached_property
    def ladder(self) -> Ladder:
        return Ladder(self.stages, self.plans)

    @cached_property
    def follower(self) -> Follower:
        # The search for a budget's plans measured them roughly, and the forecast has to agree with it.
        return Follower(self.observations, rough=bool(self.targets))

    @cached_property
    def _forecast(self) -> Forecast:
        return forecast(self, None, None, None, None)

    def _in_rounds(self, rounds_left: Any) -> "Policy":
        """This policy or, if it has no plan for that many rounds, one at the same prices that has."""
        if rounds_left is None or self.problem.max_rounds is not None:
            return self
        rounds = checks.count(rounds_left, "rounds_left")
        if rounds not in self._by_rounds:
            if self.plans[0].thresholds:
                raise PlannerError("A threshold rule buys one label at a time, so it takes no rounds_left.")
            stages = Stages(replace(self.problem, max_rounds=rounds))
            plans = tuple(solvers.solve(stages, plan.payoffs, self.problem.prevalence) for plan in self.plans)
            self._by_rounds[rounds] = replace(self, problem=stages.problem, plans=plans)
        return self._by_rounds[rounds]

    @cached_property
    def _by_rounds(self) -> dict[int, "Policy"]:
        return {}

    def plan_of(self, item: Any) -> int:
        """The number of the plan that an item follows."""
        return 0 if item is None or len(self.plans) == 1 else int(plan_draws([item], self.shares)[0])

    def _prior(self, prior: Any, score: Any) -> Floats:
        if score is None:
            return checks.weights(prior, self.problem.classes, "class", "prior")
        if prior is not None:
            raise PlannerError("Give an item a prior or a score, not both.")
        if self.calibration is None:
            raise uncalibrated((), None)
        return self.calibration.priors(
            self.calibration.scores(score, self.problem.classes), self.problem.prevalence
        )[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Policy, tuple(getattr(self, own.name) for own in fields(self))

    def __str__(self) -> str:
        from planner.policy.display import in_words

        return "\n".join(in_words(self))

    def __repr__(self) -> str:
        return f"<Policy for {len(self.problem.classes)} classes: value {self.value:.6g} an item>"

    def _repr_html_(self) -> str:
        from planner.policy.display import policy_html

        return policy_html(self)
