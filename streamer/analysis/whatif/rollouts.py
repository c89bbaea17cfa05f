"""Plays out the rollout of a changed workload, as its strategy says."""

from msgspec.structs import replace

from streamer.analysis.whatif.disruption import Move
from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.play import Play
from streamer.model.objects import DaemonSet, Pod, StatefulSet, Strategy
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import clashes
from streamer.scheduling.next_pod import replica_named
from streamer.scheduling.pod_request import request_of


def _start(play: Play, edit: Edit, pod: Pod) -> Move:
    return play.start(Move(edit.key, "rolled out", None, pod))


def _pods_left(play: Play, edit: Edit) -> list[Pod]:
    """Its pods as they are by now. Those that a controller removes first come last."""
    found = (play.state.get("Pod", pod.namespace, pod.name) for pod in edit.pods)
    return sorted(filter(None, found), key=lambda pod: (pod.unready, pod.created, pod.name))


def _replica_set(play: Play, edit: Edit, replicas: int) -> None:
    """Takes old pods away as far as maxUnavailable allows, and adds new ones within maxSurge, until nothing moves."""
    old = _pods_left(play, edit)
    new = list[Move]()
    # A Job that is running keeps its template, so its pod must still find a place if it has to move.
    take_away = play.remove if edit.runs_to_its_end else play.retire
    if not edit.replaces:
        for pod in old[replicas:]:
            take_away(pod)
        replicas -= len(old)
        old = []
    surge, unavailable = (edit.workload.strategy or Strategy("Recreate")).limits(replicas)
    ready = sum(not pod.unready for pod in old)
    waiting: list[Move] = []
    while True:
        before = len(old), len(new), len(waiting)
        while old and (old[-1].unready or ready + len(new) - len(waiting) > replicas - unavailable):
            if not old[-1].unready:
                ready -= 1
            take_away(old.pop())
        if waiting and play.retry():
            waiting = [move for move in waiting if move.stuck]
        while len(new) < replicas and len(new) + len(old) < replicas + surge:
            new.append(_start(play, edit, replace(edit.new, name=f"{edit.key[2]}-(new {len(new)})")))
            if new[-1].stuck:
                waiting.append(new[-1])
        if before == (len(old), len(new), len(waiting)):
            break
    if old and waiting and waiting[0].made and not waiting[0].refusal:
        with play.state.layout.without([pod for pod in old if play.state.get("Pod", pod.namespace, pod.name) is pod]):
            if play.state.explain(waiting[0].made, request_of(waiting[0].made, play.state)).fits:
                play.outcome.deadlocked.add(edit.key)


def _stateful_set(play: Play, edit: Edit, workload: StatefulSet) -> None:
    """It adds the missing pods in order, and then replaces the others from the last. One that is stuck stops it."""
    old = {pod.name: pod for pod in _pods_left(play, edit)}
    names = workload.pod_names()
    for name in old.keys() - set(names):
        play.retire(old[name])
    partition = workload.strategy.partition if workload.strategy else 0
    replaced = [name for name in reversed(names[partition:]) if name in old] if edit.replaces else []
    for name in [*(name for name in names if name not in old), *replaced]:
        if name in old:
            play.retire(old[name])
        if _start(play, edit, replica_named(edit.new, workload, name)).stuck:
            return


def _daemon_set(play: Play, edit: Edit) -> None:
    """Replaces each pod on its own node. Where the old one had found no room, nothing is lost."""
    state = play.state
    daemon = state.daemons.get(edit.key[1:])
    if daemon is None or not edit.restarts_daemon_pods:
        return
    old = _pods_left(play, edit)
    for pod in old:
        if not edit.surges or pod.unready:  # with maxSurge, a ready pod goes only once the new one is beside it
            play.retire(pod)
    hopeless = {pod.pinned for pod in old if not pod.node}
    nodes = sorted(state.nodes.items())
    eligible = [name for name, node in nodes if node.steady and name not in hopeless and daemon.refusal(node) is None]
    play.start_daemon_pods(edit.new, eligible)
    stuck = {move.made.pinned for move in play.outcome.moves if move.workload == edit.key and move.stuck and move.made}
    for pod in _pods_left(play, edit):
        if pod.node not in stuck:
            play.retire(pod)


def roll_out(play: Play, edit: Edit) -> None:
    """Replaces a workload's pods. With `OnDelete` that takes a person, but the new pods must fit all the same."""
    workload = edit.workload
    imposed = play.state.imposed(edit.key[1])
    if imposed and clashes(edit.new.placement, imposed.selector):
        return  # admission refuses its pods, which `default-selector-conflict` reports
    if isinstance(workload, DaemonSet):
        _daemon_set(play, edit)
    elif workload.replicas == 0 and not play.state.search.ask((accepts, edit.new.placement)):
        _start(play, edit, edit.new)  # it wants no pod today, but could never have one
    elif isinstance(workload, StatefulSet):
        _stateful_set(play, edit, workload)
    else:
        _replica_set(play, edit, edit.replicas)
