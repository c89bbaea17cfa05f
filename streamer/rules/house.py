"""The rules that a team writes itself, under `house_rules`."""

from msgspec.structs import replace

from streamer.model.differences import label_aspects
from streamer.model.labels import parse_selector, selects
from streamer.model.objects import Placement, Pod, Requirement, Term
from streamer.model.settings import HouseRule, PodMatch, Settings
from streamer.model.steps import Remedy
from streamer.model.text import some
from streamer.model.violations import Cause, latest
from streamer.policy.house import is_about_node, is_among
from streamer.policy.nodes import NodeFacts
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Finding, Rule, Rules, Scope, TrialPod
from streamer.rules.blame import template_or_creation
from streamer.rules.questions import group_of
from streamer.rules.wording import pod_family, pod_title, runs_on
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.pods_by_labels import matches

_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}


def _aspects(*selectors: str | None) -> list[str]:
    return label_aspects({wish.key for text in selectors for wish in parse_selector(text or "") or ()})


def _came_to_match(
    cluster: Cluster, pod: Pod, entries: tuple[PodMatch, ...], node: Cause | None = None
) -> Cause | None:
    """The change of a label that came after the pod's creation, or else what made the pod."""
    own = cluster.change(pod, *_aspects(*(entry.pod_labels for entry in entries)))
    marks = _aspects(*(entry.namespace_labels for entry in entries))
    namespace = cluster.change(cluster.namespace(pod.namespace), *marks)
    relabelled = latest(*(cause for cause in (own, namespace, node) if cause and cause.verb == "update"))
    created = cluster.change(pod)
    if relabelled and (created is None or created.order < relabelled.order):
        return relabelled
    return template_or_creation(cluster, pod)


def _avoids(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    """Whether the pod's anti-affinity keeps it off the other's node."""
    demands = pod.traits[1]
    namespace = cluster.namespace(other.namespace)
    for term in demands.apart if demands else ():
        if term.namespace_selector is None:
            covered = other.namespace in (term.namespaces or (pod.namespace,))
        else:
            labels = namespace.labels if namespace else None
            covered = other.namespace in term.namespaces or selects(term.namespace_selector, labels or {})
        if covered and term.key in cluster.node_of(pod).node.labels and matches(term.selector, other.traits[0]):
            return True
    return False


class HouseCheck(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")
    may_be_deliberate = True

    def __init__(self, declared: HouseRule) -> None:
        super().__init__(declared.rule)
        self.declared = declared

    def applies_to(self, node: NodeFacts) -> bool:
        return is_about_node(self.declared, node.node)

    def _finding(self, pod: Pod, where: str, detail: str, remedy: Remedy) -> Finding:
        rule = self.declared
        message = f"{pod_title(pod)} {runs_on(pod)} {pod.node}, {detail}. The house rule {rule.name} forbids that."
        problem = f"{pod_family(pod)} run {where}"
        return Finding(rule.severity, problem, f"{message} {rule.reason}".rstrip(), remedy, group=group_of(pod))


class OnWrongNode(HouseCheck):
    """Reports a pod on a node that a house rule keeps it off."""

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return is_among(self.declared.pods, pod, cluster.namespace)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        node = cluster.change(cluster.node_of(pod).node, *_aspects(self.declared.nodes))
        return _came_to_match(cluster, pod, self.declared.pods, node)

    def _obeying(self, placement: Placement) -> Placement:
        selector = parse_selector(self.declared.nodes) or ()
        ways: list[tuple[Requirement, ...]] = [selector]
        if self.declared.never_on:
            ways = [
                (replace(wish, operator=_OPPOSITE[wish.operator]),) for wish in selector if wish.operator in _OPPOSITE
            ]
        terms = placement.affinity or (Term(),)
        narrowed = (replace(term, expressions=term.expressions + way) for term in terms for way in ways)
        return replace(placement, affinity=tuple(narrowed))

    def _remedy(self, cluster: Cluster, pod: Pod) -> Remedy:
        workload = cluster.workload_of(pod)
        wanted = self._obeying(workload.placement if workload else pod.placement)
        if not cluster.any_node(accepts, wanted):
            return remedies.note("No node that the rule allows would take this pod. First add one, or change the rule.")
        if workload is None:
            advice = "First give its manifest a node affinity that obeys the rule."
            return remedies.steps(remedies.note(advice), moving.place_again(cluster, pod))
        if labels_match(workload.placement, cluster.node_of(pod)):
            return remedies.patch(workload, wanted)
        return moving.place_again(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        nodes = self.declared.nodes
        remedy = self._remedy(cluster, pod)
        if self.declared.never_on:
            return self._finding(pod, f"on nodes with {nodes}", f"which matches {nodes}", remedy)
        return self._finding(pod, f"outside the nodes with {nodes}", f"which does not match {nodes}", remedy)


class BesideWrongPod(HouseCheck):
    def _beside(self, cluster: Cluster, pod: Pod) -> list[Pod]:
        found = []
        for other in cluster.policy.house.neighbours(self.declared, pod, cluster.pods_on(pod.node), cluster.namespace):
            foreseen = isinstance(pod, TrialPod) or isinstance(other, TrialPod)
            if not foreseen or not (_avoids(cluster, pod, other) or _avoids(cluster, other, pod)):
                found.append(other)
        return sorted(found, key=lambda other: (other.namespace, other.name))

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return is_among(self.declared.pods, pod, cluster.namespace) and bool(self._beside(cluster, pod))

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        """Blames whichever pod came to match the rule last."""
        rule = self.declared
        others = self._beside(cluster, pod)
        causes = [_came_to_match(cluster, other, rule.never_beside) for other in others]
        return latest(_came_to_match(cluster, pod, rule.pods), *causes)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        others = some({"/".join(other.workload_key) for other in self._beside(cluster, pod)}, 3)
        advice = "First give one of the two workloads a required anti-affinity to the other, or nodes of its own."
        remedy = remedies.steps(remedies.note(advice), moving.move(cluster, pod))
        return self._finding(pod, "beside pods that they may not share a node with", f"beside {others}", remedy)


def _manual(rule: HouseRule) -> str:
    if rule.never_beside:
        where = f"never share a node with {' or '.join(map(str, rule.never_beside))}"
    else:
        where = f"{'never run' if rule.never_on else 'run only'} on nodes with {rule.nodes}"
    summary = f"The pods {' or '.join(map(str, rule.pods))} {where}."
    return "\n\n".join(filter(None, [summary, rule.reason, f"Severity: {rule.severity}."]))


def house_rules(settings: Settings) -> Rules:
    rules = {}
    for rule in settings.house_rules:
        check = BesideWrongPod(rule) if rule.never_beside else OnWrongNode(rule)
        rules[rule.rule] = Rule(rule.rule, _manual(rule), (check,))
    return rules
