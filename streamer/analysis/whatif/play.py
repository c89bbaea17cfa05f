"""Plays a change out once, in one order: pods leave as their budgets allow, and each replacement takes up room."""

from collections import deque
from collections.abc import Callable, Collection
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from streamer.analysis.whatif.assumptions import Assumptions
from streamer.analysis.whatif.disruption import Disruption, Move, Outcome, Reason
from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.movements import Movements
from streamer.analysis.whatif.placing import Pick, Place, Placer
from streamer.analysis.whatif.quotas import Quotas
from streamer.analysis.whatif.restarts import next_pod_without_companion
from streamer.analysis.whatif.upgrades import Upgrade
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Name, Pod, StatefulSet, Taint, Workload
from streamer.model.snapshot import Key
from streamer.scheduling import admission
from streamer.scheduling.budgets import Refusing, eviction_refused
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.fit import refused_now
from streamer.scheduling.next_pod import next_pod, successor
from streamer.scheduling.node_sets import union
from streamer.scheduling.pod_request import PodRequest, request_of
from streamer.scheduling.pods_by_labels import matches
from streamer.scheduling.taints import CORDON, eviction_delay

_FEW_CHOICES = 20
_ELIGIBILITY = ("node-name", "selector", "affinity", "taint", "node-state")  # a DaemonSet's controller has judged these
_DEAD = Taint("node.kubernetes.io/unreachable", "NoExecute")


class Order(NamedTuple):
    """One of the ways in which things may happen."""

    arrange: Callable[[list[Pod]], list[Pod]]
    pick: Pick


class Play:
    """Acts as the controllers and the scheduler would, for one disruption in one order.

    It puts each pod that it places into the state, so that later pods find less room. A pod that finds no place waits,
    and is offered again whenever others have moved. `run` leaves the state's pods as it found them.
    """

    def __init__(self, state: ClusterState, disruption: Disruption, order: Order) -> None:
        self.state = state
        self.outcome = Outcome()
        self._disruption = disruption
        self._order = order
        self._closed: Collection[str] = ()
        self._placer = Placer(state, order.pick, disruption.lost, disruption.lost_selector)
        self._originals: dict[Name, Pod | None] = {}
        self._waiting: list[Move] = []
        self._moves_by_pod: dict[Name, Move] = {}  # those that have had to wait
        self._quotas = Quotas(state)
        self._refused_by_admission = {edit.key: edit.refusal for edit in disruption.edits if edit.refusal}
        self._on_new_nodes: set[Name] = set()  # they stand on the node that theirs would resemble, and stay
        self._refused: dict[PodRequest, Place] = {}  # until a pod comes to a node, or leaves one
        self._movements = Movements()  # since the last retry began
        self._assumptions = Assumptions(state, self._placer)

    def run(self, roll_out: Callable[["Play", Edit], None]) -> Outcome:
        """Plays the disruption. `roll_out` is `rollouts.roll_out`, which drives this play for one edited workload.

        What nothing can hold up comes first: lost nodes, and evictions by taints. Rollouts come before drains, because
        a budget must be judged with the new pods. Jobs come last and are taken away again, since they hold their room
        only for a while and must not keep a lasting pod out.
        """
        state = self.state
        disruption = self._disruption
        self._close(disruption.nodes)
        try:
            if disruption.lost:
                self._lose()
            self._replace([(pod, "tainted") for pod, _ in disruption.tainted if self._is_there(pod)])
            for edit in disruption.edits:
                if not edit.runs_to_its_end:
                    roll_out(self, edit)
            for made, nodes in disruption.daemon_pods:
                self.start_daemon_pods(made, nodes)
            if disruption.upgrade:
                self._upgrade(disruption.upgrade)
            elif not disruption.lost:
                self._drain()
            self.retry()
            for workload in disruption.bystanders:
                self._try_restart(workload)
            for edit in disruption.edits:
                if edit.runs_to_its_end:
                    roll_out(self, edit)
                    self._finish_job(edit.key)
            self._find_nodes_to_copy()
            self.outcome.doubts |= self._quotas.doubts | self._assumptions.doubts
        finally:
            state.layout.closed = {}
            for name, pod in self._originals.items():
                state.put("Pod", name, pod)
            state.changed.pods.clear()
        return self.outcome

    def _close(self, nodes: Collection[str]) -> None:
        """Takes these nodes out of service, and brings any others back."""
        self._movements.nodes.update(self._closed, nodes)
        self._closed = nodes
        self._placer.closed = self.state.layout.nodes.named(nodes)
        self.state.layout.closed = {_DEAD if self._disruption.lost else CORDON: self._placer.closed}
        self._refused.clear()

    def put(self, name: Name, pod: Pod | None) -> None:
        before = self.state.objects["Pod"].get(name)
        self._originals.setdefault(name, before)
        self.state.put("Pod", name, pod)
        if (before and before.node) or (pod and pod.node):
            self._refused.clear()
            self._movements.note(before)
            self._movements.note(pod)
        self._quotas.count(before, -1)
        self._quotas.count(pod, 1)

    def remove(self, pod: Pod) -> None:
        self.put((pod.namespace, pod.name), None)

    def retire(self, pod: Pod) -> None:
        """Removes a pod that a rollout replaces. If it was waiting for a place, it needs none any longer."""
        self.remove(pod)
        move = self._moves_by_pod.get((pod.namespace, pod.name))
        if move and move.place.why:
            move.place = Place()

    def _is_there(self, pod: Pod) -> bool:
        return self.state.get("Pod", pod.namespace, pod.name) is pod

    def start(self, move: Move) -> Move:
        """Finds the move's new pod a place. If there is none, the pod waits for `retry`."""
        self.outcome.moves.append(move)
        if move.made and not self._place(move):
            self._waiting.append(move)
            self._moves_by_pod[move.made.namespace, move.made.name] = move
        return move

    def start_daemon_pods(self, pod: Pod, nodes: list[str]) -> None:
        """Starts a DaemonSet's pod on each of these nodes. One that is sure of its place needs no move."""
        state = self.state
        request = request_of(pod, state)
        refused = refused_now(request, state.layout)
        hindered = union(members for why, members in refused.items() if why.by not in _ELIGIBILITY)
        unsure = set(nodes if request.doubts or pod.claims else state.layout.nodes.names(hindered))
        for node in nodes:
            made = replace(pod, name=f"{pod.workload_key[2]}-(new on {node})", pinned=node)
            if node in unsure or self._admission_refuses(pod.workload_key, made):
                self.start(Move(pod.workload_key, "rolled out", None, made))
            else:
                self.put((made.namespace, made.name), replace(made, node=node))

    def _finish_job(self, key: Key) -> None:
        """Takes a job's pods away again. If any has run, those that were stuck had only to wait for their turn."""
        own = [move for move in self.outcome.moves if move.workload == key and move.reason == "rolled out"]
        if all(move.stuck for move in own):
            return
        for move in own:
            assert move.made
            self.remove(move.made)
        queued = {id(move) for move in own if move.stuck}
        self._waiting = [move for move in self._waiting if id(move) not in queued]
        self.outcome.moves = [move for move in self.outcome.moves if id(move) not in queued]

    def _try_restart(self, workload: Workload) -> None:
        """Adds a move for the workload's next pod, if admission would refuse it or its affinity would find nobody."""
        key = (workload.kind, workload.namespace, workload.name)
        if refusal := self._quotas.refusal_of_next(workload):
            self.outcome.moves.append(Move(key, "rolled out", None, refusal=refusal))
            return
        pod = next_pod_without_companion(workload, self.state)
        if pod and not self._has_companion_on_new_node(pod):
            self.start(Move(key, "rolled out", None, pod))

    def _has_companion_on_new_node(self, pod: Pod) -> bool:
        others = filter(None, (self.state.objects["Pod"].get(name) for name in self._on_new_nodes))
        terms = pod.demands.near if pod.demands else ()
        return any(matches(term.selector, other.labels) for other in others for term in terms)

    def retry(self, only_if_changed: bool = False) -> bool:
        """Offers each waiting pod to the nodes again. Returns whether any found a place.

        With `only_if_stirred`, a pod is passed over unless something that refused it has changed since its last try.
        """
        waiting = [move for move in self._waiting if move.stuck]
        self._waiting = []
        placed = False
        earlier = self._movements
        self._movements = Movements()
        for move in waiting:
            worth_trying = True
            if only_if_changed and move.made and move.place.why and not move.refusal:
                worth_trying = any(each.bear_on(move.made, move.place.why) for each in (earlier, self._movements))
            if worth_trying and self._place(move):
                placed = True
            else:
                self._waiting.append(move)
        return placed

    def _admission_refuses(self, key: Key, pod: Pod) -> str:
        """Says why admission would refuse a new pod of that workload, if it would.

        A workload that the change leaves alone can be refused too, by what has come since its pods were made.
        """
        known = self._refused_by_admission
        if key not in known:
            edited = any(edit.key == key for edit in self._disruption.edits)
            workload = None if edited else self.state.workload_of(pod)
            known[key] = admission.refusal(workload, self.state) if workload else ""
        return known[key] or self._quotas.refusal(pod, self.state.get("Pod", pod.namespace, pod.name))

    def _place(self, move: Move) -> bool:
        assert move.made
        pod = move.made
        name = (move.made.namespace, move.made.name)
        if refusal := self._admission_refuses(move.workload, pod):
            move.refusal = refusal
            self.put(name, None)
            return False
        if move.refusal:
            self.outcome.refused_meanwhile.setdefault(move.workload, move.refusal)
            move.refusal = ""
        request = request_of(pod, self.state)
        place = move.place = self._refused.get(request) or self._placer.place(pod, request)
        if place.why:
            self.put(name, replace(pod, unready=True))
            self._refused[request] = place
            self.outcome.contested |= (
                any(each.by_pods and place.why.only_refused_by(each) for each in place.why.refused)
                or place.why.lacks_only_room
            )
            return False
        self.outcome.contested |= place.choices < _FEW_CHOICES and not place.new_node
        for victim in place.victims:
            self.remove(victim)
        self._assumptions.note_place(pod, place, is_successor=move.left is not None)
        # On a new node it takes nobody's room, but it counts in the zone of the node that the new one resembles.
        demands = replace(pod.demands, requests=(), ports=()) if place.new_node and pod.demands else pod.demands
        self.put(name, replace(pod, node=place.node or place.like, demands=demands))
        if place.new_node:
            self._on_new_nodes.add(name)
        for victim in place.victims:
            self.start(self._move_of(victim, "preempted"))
        return True

    def _move_of(self, pod: Pod, reason: Reason) -> Move:
        made = self._successor(pod) if pod.owner and pod.live else None
        if self._disruption.upgrade and self._comes_back_by_itself(pod):
            made = replace(pod, node="", placement=replace(pod.placement, node_name=pod.node))
        if pod.of_daemonset and reason != "preempted":
            made = None  # its controller has its own say
        return Move(pod.workload_key, reason, pod, made)

    def _comes_back_by_itself(self, pod: Pod) -> bool:
        """Whether it is a guard pod of OpenShift. No controller owns it, but an operator makes it again on its node."""
        return (
            pod.owner is None
            and pod.live
            and self.state.scheduler is not None
            and pod.namespace.startswith("openshift-")
        )

    def _successor(self, pod: Pod) -> Pod:
        state = self.state
        earlier = self._disruption.earlier
        workload = state.workload_of(pod)
        if isinstance(workload, StatefulSet):  # it goes by its template, while a ReplicaSet keeps the one that it had
            made = next_pod(workload, state, [pod], name=pod.name, earlier=earlier)
            return replace(made, claims=pod.claims or made.claims)
        made = successor(pod, workload, state, earlier)
        return replace(made, pinned=pod.node) if pod.of_daemonset else made

    def _replace(self, leaving: list[tuple[Pod, Reason]]) -> None:
        """These pods leave together, and then their successors are placed."""
        reasons = {(pod.namespace, pod.name): reason for pod, reason in leaving}
        for pod, _ in leaving:
            self.remove(pod)
        for pod in self._order.arrange([pod for pod, _ in leaving]):
            self.start(self._move_of(pod, reasons[pod.namespace, pod.name]))

    def _pods_on_closed_nodes(self) -> list[Pod]:
        pods = (pod for node in sorted(self._closed) for pod in self.state.pods.on(node))
        return [pod for pod in pods if not pod.finished and (pod.namespace, pod.name) not in self._on_new_nodes]

    def _lose(self) -> None:
        leaving: list[tuple[Pod, Reason]] = []
        for pod in self._pods_on_closed_nodes():
            if not (pod.ordinary and pod.live):
                self.remove(pod)
            elif pod.owner and pod.owner.kind == "ReplicaSet" and _tolerates_death(pod):
                self.outcome.never_evicted.append(pod)
                self.put((pod.namespace, pod.name), replace(pod, unready=True))
            else:
                leaving.append((pod, "lost"))
                if pod.workload_key[0] != "StatefulSet" and self._keeps_others_away(pod):
                    # No kubelet confirms its end, so it stays. Any time marks it as terminating.
                    left = replace(pod, name=f"{pod.name} (lost)", terminating_since=1)
                    self.put((left.namespace, left.name), left)
        self._replace(leaving)

    def _keeps_others_away(self, pod: Pod) -> bool:
        if pod.demands and pod.demands.apart:
            return True
        return bool(pod.claims and request_of(pod, self.state).sole_claims)

    def _refusing(self, pod: Pod) -> Refusing | None:
        return eviction_refused(pod, self.state.allowances(pod))

    def _queues(self) -> list[deque[Pod]]:
        """Lines up the pods that stand or fall together: those that the same budgets cover, and are as healthy."""
        queues: dict[object, deque[Pod]] = {}
        for pod in self._pods_on_closed_nodes():
            if pod.ordinary:
                covering = tuple(each.name for each in self.state.budgets_over(pod))
                health = pod.unready, pod.live, pod.starting, pod.pull_fails
                queues.setdefault((pod.namespace, covering, health), deque()).append(pod)
        return list(queues.values())

    def _drain(self) -> None:
        """Each round evicts all that the budgets allow, and places the successors, which may let more go."""
        queues = self._queues()
        rank = {id(pod): at for at, pod in enumerate(self._order.arrange(list(chain(*queues))))}
        queues = [deque(sorted(queue, key=lambda pod: rank[id(pod)])) for queue in queues]
        while queues:
            moves = []
            for queue in queues:
                self._assumptions.note_eviction(queue[0])
                while queue and not self._refusing(queue[0]):
                    pod = queue.popleft()
                    moves.append(move := self._move_of(pod, "drained"))
                    # The successor is there at once, and is not Ready until it has a node.
                    self.put((pod.namespace, pod.name), replace(move.made, unready=True) if move.made else None)
            for move in sorted(moves, key=lambda move: rank[id(move.left)]):
                self.start(move)
                if move.left and move.made:
                    self._assumptions.note_successor(move.left)
            queues = [queue for queue in queues if queue]
            if not (self.retry(only_if_changed=True) or moves):
                break
        for pod in chain(*queues):
            refusing = self._refusing(pod)
            assert refusing
            if refusing.operator:
                budget = refusing.budgets[0]
                self.outcome.doubts.add(
                    f"whether {refusing.operator} opens its budget {budget.namespace}/{budget.name}"
                )
            else:
                self.outcome.held.setdefault(pod.node, {}).setdefault(refusing, []).append(pod)

    def _upgrade(self, upgrade: Upgrade) -> None:
        """Each step drains the nodes that are out. Those that are empty then come back, and the next ones go."""
        to_come = [deque(lane.nodes) for lane in upgrade.lanes]
        out: list[list[str]] = [[] for _ in upgrade.lanes]
        while any(to_come) or any(out):
            for lane, waiting, own in zip(upgrade.lanes, to_come, out, strict=True):
                while waiting and len(own) < lane.at_a_time:
                    own.append(waiting.popleft())
            self.outcome.steps += 1
            self.outcome.held = {}
            self._close(list(chain(*out)))
            self._drain()
            self._note_what_is_down()
            if self.outcome.held.keys() == set(self._closed):
                return
            out = [[node for node in own if node in self.outcome.held] for own in out]
            self._close(list(chain(*out)))
            self.retry(only_if_changed=True)

    def _note_what_is_down(self) -> None:
        for move in self._waiting:
            if move.stuck and move.left and not move.left.unready and move.left.priority >= 0:
                pods = self.state.pods.of_workload(move.workload)
                if pods and all(pod.unready for pod in pods):
                    self.outcome.down_meanwhile.setdefault(move.workload, move.left.node)

    def _find_nodes_to_copy(self) -> None:
        """Notes for each stuck pod a node such that one more like it would take the pod."""
        mends: dict[Explanation, str] = {}
        for move in self._waiting:
            if move.refusal:
                continue
            assert move.made and move.place.why
            if (why := move.place.why) not in mends:
                host = self._placer.worth_copying(request_of(move.made, self.state), why.refused, why.nodes.all)
                mends[why] = host.name if host else ""
            move.node_to_copy = mends[why]


def _tolerates_death(pod: Pod) -> bool:
    return eviction_delay(pod.placement, (_DEAD,)) is None
