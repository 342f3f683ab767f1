import numpy as np
import polars as pl
import pytest
from simulated import CLASSES, PAYOFFS, Platform, sources, start

import planner
from planner import PlannerError, Source


@pytest.mark.parametrize("budget", [4.2, 9])
def test_a_budget_is_never_passed_and_leaves_no_item_untouched(budget, tmp_path):
    platform = Platform(300)
    campaign = start(tmp_path, 300, budget=budget)

    def check(orders):
        assert (
            platform.spend
            + orders["add"].dot(orders["source"].replace_strict({"crowd": 0.01, "expert": 0.25}))
            <= budget + 1e-6
        )

    platform.see_through(campaign, check)
    now = campaign.status()
    assert 0.9 * budget < now.spend <= budget and now.started == 300
    assert campaign.decisions()["stop"].all() and "The budget holds the campaign back" in " ".join(
        now.findings
    )


def test_a_budget_holds_in_a_run_whose_labels_cost_more_than_their_price(tmp_path):
    platform = Platform(100)
    campaign = start(tmp_path, 100, budget=3, sources=sources()[:1])
    now = campaign.run(lambda request: planner.Label(*platform.fetch(request)[::-1], cost=0.02))
    assert now.spend == pytest.approx(0.02 * len(platform.rows)) and 2.8 < now.spend <= 3


def test_classes_and_a_budget_or_a_target_will_do_for_payoffs(tmp_path):
    options = {"payoffs": None, "classes": CLASSES, "sources": sources()[:1]}
    platform = Platform(400)
    campaign = platform.see_through(start(tmp_path, 400, budget=12, **options))
    assert 11 < platform.spend <= 12 + 1e-6 and platform.wrong(campaign).mean() < 0.04
    platform = Platform(400)
    campaign = platform.see_through(start(tmp_path, 400, min_accuracy=0.93, **options))
    assert campaign.status().mistakes <= 0.072 * 400 and platform.wrong(campaign).mean() < 0.1
    assert platform.spend < 11


def test_a_capacity_goes_to_the_items_that_gain_most(tmp_path):
    platform = Platform(300, accuracy=0.62)
    items = {"item": range(300), "stakes": [1] * 280 + [50] * 20}
    campaign = start(tmp_path, items, sources=sources(capacity=30, wave_capacity=7))

    def check(orders):
        assert orders.filter(source="expert")["add"].sum() <= 7

    platform.see_through(campaign, check)
    checked = [item for item, _, _, source in platform.rows if source == "expert"]
    assert 25 <= len(checked) <= 30 and sum(item >= 280 for item in checked) >= 15
    assert campaign.decisions()["stop"].all()


def test_a_limited_action_goes_to_the_items_that_gain_most(tmp_path):
    platform = Platform(300)
    campaign = platform.see_through(start(tmp_path, 300, max_actions={"yes": 30}))
    decided = campaign.decisions()
    shortlist = decided.filter(action="yes")
    assert shortlist.height == 30 and shortlist["p_yes"].min() >= decided.filter(action="no")["p_yes"].max()
    assert platform.truth[shortlist["item"].to_numpy()].all()


@pytest.mark.parametrize("waves", [1, 2, 5])
def test_waves_can_be_limited(waves, tmp_path):
    platform = Platform(2000)
    placed = []
    campaign = platform.see_through(
        start(tmp_path, 2000, max_waves=waves), lambda orders: placed.append(orders.height)
    )
    assert np.count_nonzero(placed) == campaign.status().waves <= waves
    assert campaign.decisions()["stop"].all() and campaign.decisions()["labels"].min() > 0
    assert platform.cost(campaign) < 0.11


def test_a_source_with_nothing_more_or_that_is_down_does_not_stall_a_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("planner.campaign.fetching.FIRST_WAIT", 1e-4)
    platform = Platform(80, accuracy=0.85)

    def fetch(request):
        if request.source == "expert" and down:
            raise TimeoutError
        return None if len(request.answered) == 2 else platform.fetch(request)

    campaign = start(tmp_path, 80)
    down = True
    assert not campaign.run(fetch).finished and "'expert' kept failing" in caplog.text
    assert campaign.status().started == 80
    down = False
    assert campaign.run(fetch).finished and platform.bought("expert") > 10
    assert campaign.status().spend == pytest.approx(platform.spend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"payoffs": None}, "either payoffs, or classes"),
        ({"payoffs": None, "classes": CLASSES}, "give a budget"),
        ({"max_actions": {"yess": 3}}, "Did you mean 'yes'"),
        ({"max_actions": {"yes": 3, "no": 3}}, "Leave one open"),
        ({"max_waves": 0}, "max_waves is 0"),
        ({"gold": {1: "maybe"}}, "Unknown gold class"),
        ({"sources": [*sources(), Source(cost=1, name="judge", gold=True)]}, "Only one source"),
        ({"sources": [Source(cost=0)]}, "cost of 0 and no cap"),
    ],
)
def test_bad_terms_are_refused_and_leave_no_file(options, message, tmp_path):
    with pytest.raises(PlannerError, match=message):
        start(tmp_path, 5, **options)
    assert not list(tmp_path.iterdir())


def test_a_problem_refuses_what_only_a_campaign_can_do():
    crowd = planner.Crowd.from_accuracy(dict.fromkeys(CLASSES, 0.9))
    for source in Source(cost=1), Source(crowd, cost=1, capacity=5):
        with pytest.raises(PlannerError, match=r"planner\.Campaign"):
            planner.Problem(PAYOFFS, prior={"no": 1, "yes": 1}, sources=[source])


def test_items_keep_their_own_priors_and_a_blank_is_the_campaigns(tmp_path):
    items = pl.DataFrame({"item": [0, 1], "prior_yes": [0.5, None]})
    assert start(tmp_path, items, prior={"no": 9, "yes": 1}).decisions()["p_yes"].to_list() == pytest.approx(
        [0.5, 0.1]
    )


@pytest.mark.parametrize(
    ("limit", "options"), [({"capacity": 110}, {}), ({"wave_capacity": 20}, {"max_waves": 6})]
)
def test_a_tight_capacity_leaves_no_item_untouched(limit, options, tmp_path):
    platform = Platform(100)
    crowd = planner.Source(cost=0.01, max_labels=8, **limit)
    campaign = platform.see_through(start(tmp_path, 100, sources=[crowd], **options))
    assert campaign.decisions()["labels"].min() > 0 and platform.bought("crowd") <= limit.get("capacity", 120)


def test_nothing_is_bought_to_learn_from_where_no_label_could_pay(tmp_path):
    platform = Platform(40)
    platform.see_through(start(tmp_path, 40, sources=[planner.Source(cost=5)]))
    platform.see_through(start(tmp_path, 10, gold=dict.fromkeys(range(10), "no")))
    assert platform.rows == []


def test_gold_is_not_bought_for_items_that_a_full_shortlist_shuts_out(tmp_path):
    platform = Platform(200, accuracy=0.95)
    platform.see_through(start(tmp_path, 200, max_actions={"yes": 10}))
    assert platform.bought("expert") < 20
