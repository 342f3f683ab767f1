"""Each rival across sources, and its tuning, beside its rule written out one item at a time."""

import itertools
from collections import Counter

import numpy as np
import pytest
from analysis.judged import costs_of, judged
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import percentileofscore

import planner
from planner.analysis import regression
from planner.analysis.cascades import cuts_to_try
from planner.analysis.panels import Panel, RulePlayer, Tuning
from planner.analysis.recorded import ClosingPlayer, RecordedWorld, deal
from planner.analysis.source_rivals import tuned_rules
from planner.deciding.observations import ObservationModel
from planner.engine.stages import Stages
from planner.evaluate.episodes import play
from planner.learning.reading import read_label_data

ITEMS = 60
LOSSES = np.array([[0, 2], [1, 0], [0.2, 0.2]])  # no, yes and the expert, on each class
EXPERT = 2
CROWD = 2  # labels on an item


class Case:
    """A pilot of judges and a crowd with some labels missing, and the rules tuned on it."""

    def __init__(self, seed, cap):
        labels, gold = judged(ITEMS, crowd=CROWD, missing=0.15, seed=seed)
        self.data = data = read_label_data(labels, gold, ["no", "yes"], None)
        self.dealt = deal(data, data.sources, np.random.default_rng(0), orders=1, places=CROWD)
        self.costs = np.array([costs_of(labels)[source] for source in data.sources])
        caps = np.array([CROWD if source == "people" else 1 for source in data.sources])
        items = len(data.truth)
        panel = Panel.of(data, self.dealt)
        weights = np.full(items, 1 / items)
        self.tuning = Tuning(panel, np.arange(items), data.truth, weights, LOSSES, 3, self.costs, caps, cap)
        self.rules = tuned_rules(self.tuning)
        self.steps = [(source, place) for source, most in enumerate(caps) for place in range(most)]

    def labels(self, item, steps):
        """The number of the step, source, answer, confidence and worker of each label that exists."""
        data = self.data
        for number, (source, place) in enumerate(steps):
            label = self.dealt[item, source, place]
            if label >= 0:
                worker = data.annotator_worker[data.annotator[label]]
                yield number, source, data.answer[label], data.confidence[label], worker

    def lists_of_steps(self, longest):
        """Every list that goes from cheap to dear and takes a crowd's labels in turn."""
        for length in range(1, min(longest, self.tuning.cap) + 1):
            for steps in itertools.permutations(self.steps, length):
                prices = [self.costs[source] for source, _ in steps]
                in_turn = all(not place or (s, place - 1) in steps[:n] for n, (s, place) in enumerate(steps))
                if in_turn and prices == sorted(prices):
                    yield steps

    def by_hand(self, rule, *settings):
        """[item]: the sources paid, and the action."""
        return [rule(self, item, *settings) for item in range(len(self.dealt))]

    def cost(self, rule, *settings):
        endings = zip(self.by_hand(rule, *settings), self.data.truth, strict=True)
        return np.mean([self.costs[paid].sum() + LOSSES[action, truth] for (paid, action), truth in endings])

    def played(self, name):
        """The same as `by_hand`, from the episode loop."""
        crowd = planner.Crowd.from_accuracy({"no": 0.9, "yes": 0.9})
        sources = [planner.Source(crowd, cost=1, name=source) for source in self.data.sources]
        observations = ObservationModel(Stages(planner.Problem(prior={"no": 1, "yes": 1}, sources=sources)))
        world = RecordedWorld(self.dealt.clip(max=0))
        player = RulePlayer(self.rules[name], self.tuning.panel, len(LOSSES), observations)
        ended = play(ClosingPlayer(player, world), world, np.zeros((len(self.dealt), 0)), observations)
        paid = [np.arange(len(sources)).repeat(used).tolist() for used in ended.states.used]
        return list(zip(paid, ended.action.tolist(), strict=True))


@pytest.fixture(scope="module", params=[(0, 5), (1, 5), (2, 2)], ids=str)
def case(request):
    return Case(*request.param)


def agreement(case, item, steps, readings):
    paid = []
    votes = set()
    for _, source, answer, _, _ in case.labels(item, steps):
        paid.append(source)
        votes.add(readings[source, answer])
        if len(votes) > 1 or -1 in votes:
            return sorted(paid), EXPERT
    return sorted(paid), votes.pop() if votes else EXPERT


def confident(case, item, steps, readings, cuts):
    paid = []
    for number, source, answer, confidence, _ in case.labels(item, steps):
        paid.append(source)
        if readings[source, answer] >= 0 and (cuts[number] == -np.inf or confidence >= cuts[number]):
            return sorted(paid), readings[source, answer]
    return sorted(paid), EXPERT


def jury(case, item, steps, readings, least_leads):
    labels = list(case.labels(item, steps))
    votes = Counter(readings[source, answer] for _, source, answer, _, _ in labels)
    blind = LOSSES[:, case.data.truth].mean(axis=1)
    leader, second, _ = sorted(range(3), key=lambda action: (-votes[action], blind[action]))
    followed = votes[leader] - votes[second] >= least_leads[leader]
    return sorted(label[1] for label in labels), leader if followed else EXPERT


def test_answers_are_read_at_face_value_or_as_did_best_on_the_pilot(case):
    face_value, learned = case.tuning.vocabularies()
    assert face_value.tolist() == [[0, 1, -1]] * 4
    data = case.data
    for source, answer in itertools.product(range(4), range(3)):
        own = (data.annotator_source[data.annotator] == source) & (data.answer == answer)
        if own.any():
            losses = LOSSES[:EXPERT, data.truth[data.item[own]]].sum(axis=1)
            assert losses[learned[source, answer]] == losses.min()


def test_the_agreement_cascade_follows_its_rule_with_the_best_set(case):
    rule = case.rules["Agreement cascade"]
    assert case.played("Agreement cascade") == case.by_hand(agreement, rule.steps, rule.readings)
    sets = (s for s in case.lists_of_steps(4) if list(s) == sorted(s, key=case.tuning.steps.index))
    every = itertools.product(sets, case.tuning.vocabularies())
    best = min(case.cost(agreement, *settings) for settings in every)
    assert case.cost(agreement, rule.steps, rule.readings) == pytest.approx(best)


def test_the_confidence_cascade_follows_its_rule_with_the_best_set_and_cuts(case):
    rule = case.rules["Confidence cascade"]
    settings = rule.steps, rule.readings, rule.cuts
    assert case.played("Confidence cascade") == case.by_hand(confident, *settings)
    best = min(
        case.cost(confident, steps, readings, cuts)
        for readings in case.tuning.vocabularies()
        for steps in case.lists_of_steps(3)
        for cuts in itertools.product(*(cuts_to_try(case.tuning, source) for source, _ in steps))
    )
    assert case.cost(confident, *settings) == pytest.approx(best)


@pytest.mark.parametrize("name", ["Jury of all", "Best single source"])
def test_a_jury_follows_its_rule_with_the_best_leads(case, name):
    rule = case.rules[name]
    settings = rule.steps, rule.readings, rule.least_leads
    assert case.played(name) == case.by_hand(jury, *settings)
    candidates = [sorted(case.steps, key=lambda step: case.costs[step[0]])[: case.tuning.cap]]
    if name == "Best single source":
        candidates = [[(source, n) for n in range(place + 1)] for source, place in case.steps]
    best = min(
        case.cost(jury, steps, readings, [*leads, 0])
        for readings in case.tuning.vocabularies()
        for steps in candidates
        for leads in itertools.product(range(len(steps) + 2), repeat=2)
    )
    assert case.cost(jury, *settings) == pytest.approx(best)


def test_the_expert_alone_buys_no_label(case):
    assert case.played("Expert only") == [([], EXPERT)] * len(case.dealt)


def features(case, steps):
    """[item, feature], with a constant first."""
    data = case.data
    rows = []
    for item in range(len(case.dealt)):
        row = Counter(constant=1)
        for _, source, answer, confidence, worker in case.labels(item, steps):
            row[source, answer] += 1
            if worker >= 0:
                row[source, answer, worker] += 1
            if not np.isnan(confidence):
                pilot = data.confidence[data.annotator_source[data.annotator] == source]
                row[source, answer, "rank"] += percentileofscore(pilot, confidence, "mean") / 100
        rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    return np.array([[row[name] for name in names] for row in rows])


def ridge_beliefs(design, truth, training, penalty):
    """With two classes the coefficients are half of the log-odds' own, on either side of 0."""
    ridge = np.append(regression.INTERCEPT_PENALTY, np.full(design.shape[1] - 1, penalty))
    signed = (design * (2 * truth - 1)[:, None])[training]

    def objective(slopes):
        return np.logaddexp(0, -signed @ slopes).sum() + ridge @ slopes**2 / 4

    log_odds = design @ minimize(objective, np.zeros(design.shape[1])).x
    return softmax(np.column_stack([np.zeros(len(design)), log_odds]), axis=1)


def test_the_regression_has_the_cross_validated_penalty_and_takes_the_best_action(case):
    rule = case.rules["Logistic regression"]
    design = features(case, rule.steps)
    truth = case.data.truth
    folds = [np.arange(len(truth)) % regression.FOLDS == fold for fold in range(regression.FOLDS)]

    def log_loss(penalty):
        held_out = (ridge_beliefs(design, truth, ~fold, penalty)[fold, truth[fold]] for fold in folds)
        return -sum(np.log(beliefs).sum() for beliefs in held_out)

    assert rule.penalty == min(regression.PENALTIES, key=log_loss)
    actions = (ridge_beliefs(design, truth, truth >= 0, rule.penalty) @ LOSSES.T).argmin(axis=1)
    paid = [sorted(label[1] for label in case.labels(item, rule.steps)) for item in range(len(truth))]
    assert case.played("Logistic regression") == list(zip(paid, actions, strict=True))
    assert len(rule.steps) == case.tuning.cap and len(set(actions)) > 1
