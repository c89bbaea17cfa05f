"""The corners of Kubernetes' matching. The lab compares the rest with the real controller."""

import random

import pytest

from streamer.model.labels import parse_pairs, parse_selector
from streamer.model.objects import Node, Placement, Requirement, Taint, Term, Toleration
from streamer.scheduling.fit import accepts
from streamer.scheduling.judge import Host
from streamer.scheduling.pods_by_labels import BySelector, matches
from streamer.scheduling.taints import covers, eviction_delay


@pytest.mark.parametrize(
    ("toleration", "value", "covered"),
    [
        (Toleration("k"), "", True),
        (Toleration("k"), "true", False),
        (Toleration("", "Exists"), "x", True),
        (Toleration("k", "Exists", effect="NoExecute"), "", False),
        (Toleration("k", "Gt", "5"), "6", True),
        (Toleration("k", "Gt", "5"), "5", False),
        (Toleration("k", "Lt", "5"), "04", False),
        (Toleration("k", "Matches"), "", False),
    ],
)
def test_toleration(toleration, value, covered):
    assert covers(toleration, Taint("k", "NoSchedule", value)) is covered


@pytest.mark.parametrize(
    ("affinity", "fits"),
    [
        (None, True),
        ((), False),
        ((Term(),), False),
        ((Term(), Term((Requirement("size", "Exists"),))), True),
        ((Term((Requirement("absent", "NotIn", ("x",)),)),), True),
        ((Term((Requirement("absent", "NotIn"),)),), False),
        ((Term((Requirement("not a key", "DoesNotExist"),)),), False),
        ((Term((Requirement("size", "Gt", ("8",)),)),), False),
        ((Term((Requirement("size", "Lt", ("9" * 20,)),)),), False),
        ((Term(fields=(Requirement("metadata.name", "In", ("n",)),)),), True),
        ((Term(fields=(Requirement("metadata.name", "In", ("n", "m")),)),), False),
    ],
)
def test_affinity(affinity, fits):
    assert (
        accepts(Placement(affinity=affinity), Host(node=Node(name="n", labels={"size": "8"}), name="n", lasting=()))
        is fits
    )


def test_admissions_selector_syntax():
    assert parse_pairs(" a = 1 , role/x= ,a=2") == (("a", "2"), ("role/x", ""))
    assert [parse_pairs(text) for text in ("a", "a==1", "a!=1", "a in (1)", "a=1,", 'a="1"')] == [None] * 6


def test_the_full_selector_grammar():
    parsed = parse_selector("a, !b, c==1, d != 2, e in (3, 4), f notin (5), g>6")
    assert [r.operator for r in parsed] == ["Exists", "DoesNotExist", "In", "NotIn", "In", "NotIn", "Gt"]
    assert [parse_selector(text) for text in ("a,", "a b", "a in 1", "g>x", "=1")] == [None] * 5


def test_eviction_takes_the_first_toleration_of_each_taint_and_the_shortest_stay():
    placement = Placement(
        tolerations=(
            Toleration("a", "Exists", seconds=300),
            Toleration("b", "Exists", seconds=60),
            Toleration("", "Exists"),
        )
    )
    assert eviction_delay(placement, (Taint("a", "NoExecute"), Taint("b", "NoExecute"))) == 60
    assert eviction_delay(placement, (Taint("c", "NoExecute"),)) is None
    assert eviction_delay(Placement(), (Taint("a", "NoExecute"),)) == 0


def test_the_index_of_selectors_finds_what_trying_each_would():
    chance, index, selectors = random.Random(4), BySelector(), [None, ()]
    for _ in range(200):
        wishes = [
            Requirement(chance.choice("abc"), operator, tuple(chance.choices("123", k=chance.randint(1, 3))))
            for operator in chance.choices(["In", "In", "NotIn", "Exists"], k=chance.randint(1, 3))
        ]
        selectors.append(tuple(wishes))
    for number, selector in enumerate(selectors):
        index.add(selector, number)
    for _ in range(100):
        labels = tuple((key, chance.choice("123")) for key in "abc" if chance.random() < 0.7)
        assert sorted(index.matching(labels)) == [n for n, each in enumerate(selectors) if matches(each, labels)]
