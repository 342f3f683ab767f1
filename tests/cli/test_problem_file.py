import re

import numpy as np
import pytest

import planner
from planner import Crowd, PlannerError
from planner.model.problem_file import example_path

HEAD = "[prior]\nclean = 20\nporn = 1\n[[sources]]\ncost = 0.05\n"
SKILL = "accuracy = { clean = 0.9, porn = 0.8 }\n"
GOOD, COIN = {"clean": 0.9, "porn": 0.8}, {"clean": 0.5, "porn": 0.5}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return planner.load_problem(tmp_path / "p.toml", **options)

    return load


@pytest.mark.parametrize(("name", "value"), [("moderation", 0.6978765), ("stardust", -3.770605)])
def test_examples_have_their_known_values(name, value):
    assert planner.solve(planner.example(name)).value == pytest.approx(value, abs=1e-5)


def test_every_crowd_in_the_examples_comments_is_the_one_python_builds(load):
    comments = example_path("moderation").read_text().split("or --crowd.\n#\n")[1]
    forms = ["\n".join(line[2:] for line in form.splitlines()[1:]) for form in comments.split("#\n")]
    tests = {"ann": {"clean": (19, 20), "porn": (4, 5)}, "bob": {"clean": (8, 10), "porn": (1, 2)}}
    team = {"ann": {"clean": 0.95, "porn": 0.9}, "bob": {"clean": 0.7, "porn": 0.6}}
    crowds = [
        Crowd.from_accuracy({"clean": 0.9, "porn": {"porn": 0.8, "clean": 0.1, "unsure": 0.1}}),
        Crowd.from_workers(team, shares={"ann": 3, "bob": 1}),
        Crowd.from_mixture([(0.7, GOOD), (0.3, COIN)]),
        Crowd.from_beta({"clean": (9, 1), "porn": (8, 2)}),
        Crowd.from_draws({"clean": [0.91, 0.88, 0.9], "porn": [0.8, 0.83, 0.76]}),
        Crowd.from_tests(tests, skill_prior={"clean": (9, 1), "porn": (8, 2)}),
    ]
    for form, expected in zip(forms, crowds, strict=True):
        crowd = load(HEAD + form).sources[0].crowd
        assert (crowd.answers, crowd.workers) == (expected.answers, expected.workers)
        np.testing.assert_allclose(crowd.confusion, expected.confusion)
        np.testing.assert_allclose(crowd.shares, expected.shares)


def test_limits_and_several_sources(load):
    model = "[[sources]]\nname = 'model'\ncost = 0\nmax_labels = 1\nidentified = false\n" + SKILL
    problem = load("max_labels = 5\nmax_rounds = 2\nround_cost = 0.1\n" + HEAD + SKILL + model)
    assert (problem.max_labels, problem.max_rounds, problem.round_cost, problem.payoffs) == (5, 2, 0.1, None)
    sources = [(s.name, s.cost, s.max_labels, s.identified) for s in problem.sources]
    assert sources == [("crowd", 0.05, None, True), ("model", 0, 1, False)]


def test_a_measured_crowd_fills_the_source_that_has_none(load):
    measured = Crowd.from_accuracy(COIN)
    text = HEAD + SKILL + "[[sources]]\nname = 'experts'\ncost = 1\n"
    assert [s.crowd is measured for s in load(text, crowd=measured).sources] == [False, True]
    assert load(HEAD + SKILL, crowd=measured).sources[0].crowd is measured
    with pytest.raises(PlannerError, match="same names"):
        load(text, crowd={"a": measured, "b": measured})


def test_the_files_prior_wins_over_a_pilots(load):
    assert load(HEAD + SKILL, prior=COIN).prior["porn"] == pytest.approx(1 / 21)
    assert load("[[sources]]\ncost = 1\n" + SKILL, prior=COIN).prior["porn"] == 0.5


@pytest.mark.parametrize("ending", ["\r\n", "\r", "  \n\n"])
def test_a_byte_order_mark_and_any_line_ending(load, ending):
    assert load("\ufeff" + (HEAD + SKILL).replace("\n", ending)).sources[0].crowd.accuracy() == GOOD


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_lables = 3\n" + HEAD + SKILL, "Did you mean 'max_labels'?"),
        (
            HEAD + SKILL.replace("accuracy", "acuracy"),
            "Source 1: Unknown key 'acuracy'. Did you mean 'accuracy'?",
        ),
        (HEAD + SKILL + "max_rounds = 2", "Move it to the top"),
        ("cost = 1\n" + HEAD + SKILL, "Move it into a [[sources]] block"),
        (HEAD + SKILL + "beta = { clean = [1, 1], porn = [1, 1] }", "keep one"),
        (HEAD + SKILL + "shares = { ann = 1 }", "shares goes only with 'workers', 'tests'"),
        (HEAD + "mixture = [{ share = 1 }]", "needs a share and an accuracy"),
        (HEAD + "mixture = 3", "mixture is 3"),
        (HEAD + "beta = { clean = [[1], 2], porn = [1, 1] }", "beta"),
        (HEAD, "It has no crowd"),
        (HEAD.replace("cost = 0.05", "") + SKILL, "It has no cost"),
        (HEAD.replace("0.05", "-1") + SKILL, "cost is -1; it must be 0 or more"),
        (HEAD.replace("20", "nan") + SKILL, "prior['clean'] is nan"),
        (HEAD.replace("0.05", "0,05") + SKILL, "line 5, column 9): 'cost = 0,05'"),
        ("[[sources]]\ncost = 1\n" + SKILL, "There is no prior"),
        ("", "There is no source"),
        ("sources = [1]", "must be a table"),
        ((HEAD + SKILL).encode("utf-16"), "Save it as UTF-8"),
        ("a = " + "[" * 30 + "]" * 30, "Unknown key 'a'"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("a" + ".a" * 100_000 + " = 1", "nested too deeply"),
    ],
    ids=lambda value: repr(value[-25:]),
)
def test_a_bad_file_says_what_to_change(load, text, message):
    with pytest.raises(PlannerError, match=r"p\.toml: .*" + re.escape(message)):
        load(text)
