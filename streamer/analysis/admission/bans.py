"""What admission refuses for each pool and for the masters. The variables are those of `manifests.py`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from streamer.analysis.admission import cel
from streamer.analysis.admission.cel import FALSE, TRUE, all_of, any_of, negated, text
from streamer.model.errors import StreamerError
from streamer.model.labels import parse_selector
from streamer.model.objects import Requirement
from streamer.model.settings import PodMatch, Settings
from streamer.model.times import millis
from streamer.policy.declared import DeclaredPool, Policy
from streamer.policy.matching import asks_for_traits
from streamer.policy.nodes import IBM_WORKER, guard_keys
from streamer.policy.roles import CONTROL_PLANE, MASTER, ROLE_KEYS, WORKER
from streamer.policy.verdicts import platform_namespaces
from streamer.scheduling.taints import HARD


class Ban(NamedTuple):
    of: Literal["nodes", "pods"]  # what is said of pods is said of the templates of workloads too
    rule: str  # which reports the same fault
    when: str  # CEL
    message: str


@contextmanager
def _key(key: str) -> Iterator[None]:
    """Names the key of the policy in the error for whatever CEL cannot say."""
    try:
        yield
    except cel.Inexact as error:
        raise StreamerError(f"Admission cannot enforce {key} exactly: {error}.") from None


def _matches(entry: PodMatch) -> str:
    if asks_for_traits(entry):
        raise cel.Inexact("it goes by `pod_labels` or `requests`, which can change after admission")
    return all_of(
        [
            TRUE if entry.namespace is None else cel.like("request.namespace", entry.namespace),
            TRUE if entry.workload is None else cel.any_like("variables.workloads", [entry.workload]),
            cel.selects("variables.namespaceLabels", parse_selector(entry.namespace_labels or "") or ()),
        ]
    )


def _matches_any(entries: Iterable[PodMatch]) -> str:
    return any_of(map(_matches, entries))


def _by_maintainer(patterns: tuple[str, ...]) -> str:
    return cel.any_like("variables.requester", patterns)


def _ensured(wishes: Iterable[Requirement]) -> str:
    """Tests whether every node that a pod accepts meets one of the requirements."""
    wishes = list(wishes)
    by_selector = any_of(cel.selector_ensures("variables.selector", wish) for wish in wishes)
    by_term = any_of(cel.term_ensures("term", wish) for wish in wishes)
    return any_of([by_selector, f"(size(variables.terms) > 0 && variables.terms.all(term, {by_term}))"])


def _of_platform(settings: Settings) -> str:
    with _key("`platform_namespaces`"):
        return any_of(cel.like("request.namespace", pattern) for pattern in platform_namespaces(settings))


def _asks_for_master() -> str:
    return _ensured(Requirement(role, "Exists") for role in ROLE_KEYS)


def _not_allowed(pool: DeclaredPool) -> str:
    tests = []
    for of_daemonset, kind in ((True, "variables.ofDaemonSet"), (False, "!variables.ofDaemonSet")):
        if (entries := pool.entries_for(of_daemonset)) is not None:
            tests.append(all_of([kind, negated(_matches_any(entries))]))
    return any_of(tests)


def _of_pool(pool: DeclaredPool, settings: Settings) -> Iterator[Ban]:
    name = pool.settings.name
    nodes = pool.settings.nodes
    guards = ", ".join(map(str, pool.guards))
    with _key(f"`nodes` of pool {name}"):
        was_in, is_in = (cel.selects(f"variables.{which}Labels", pool.selector) for which in ("old", "new"))
        ruled_out = _ensured(map(cel.opposite, pool.selector))
    with _key(f"`maintainers` of pool {name}"):
        by_others = all_of([was_in, negated(_by_maintainer(pool.settings.maintainers))])
    way_out = "Ask one of its `maintainers`, or add yourself to them in Streamer's policy and export it again."
    yield Ban(
        "nodes",
        "pool-taint-missing",
        all_of([by_others, negated(is_in)]),
        f"This would take the node out of pool {name} ({nodes}). {way_out}",
    )
    for guard in pool.guards:
        had, has = (cel.carries(f"variables.{which}Taints", guard) for which in ("old", "new"))
        yield Ban(
            "nodes",
            "pool-taint-missing",
            all_of([by_others, had, negated(has)]),
            f"This would take the guard {guard} off a node of pool {name}. {way_out}",
        )
    if pool.guards:
        # The installers of OpenShift's control plane tolerate everything, and an upgrade cannot do without them.
        names_its_node = 'variables.spec.?nodeName.orValue("") != ""'
        placed_by_platform = all_of([_of_platform(settings), any_of([names_its_node, _asks_for_master()])])
        with _key(f"`allow` or `allow_daemonsets` of pool {name}"):
            gets_in = [cel.tolerates("variables.tolerations", guard) for guard in pool.guards]
            intrudes = all_of([*gets_in, _not_allowed(pool), negated(ruled_out), negated(placed_by_platform)])
        yield Ban(
            "pods",
            "pod-in-reserved-pool",
            intrudes,
            f"This tolerates {guards}, and so could run in pool {name}, which does not allow it. Narrow the "
            "toleration, "
            f"give it a nodeSelector that rules out {nodes}, or add it to the pool's `allow` or `allow_daemonsets`.",
        )
    with _key(f"`confine` of pool {name}"):
        confined = _matches_any(pool.settings.confine)
    yield Ban(
        "pods",
        "pod-outside-pool",
        all_of([confined, negated(all_of(_ensured([wish]) for wish in pool.selector))]),
        f"This is confined to pool {name}, but could run elsewhere. Give it a nodeSelector for {nodes}.",
    )


def _of_masters(settings: Settings) -> Iterator[Ban]:
    keys = text(sorted(guard_keys(settings, openshift=False)))
    roles = text(ROLE_KEYS)

    def master(labels: str) -> str:
        return all_of([f"{roles}.exists(role, role in {labels})", negated(f"{text(IBM_WORKER)} in {labels}")])

    def guarded(taints: str) -> str:
        return f"{taints}.exists(t, t.key in {keys} && t.effect in {text(HARD)})"

    with _key("`master_maintainers`"):
        by_others = all_of([master("variables.oldLabels"), negated(_by_maintainer(settings.master_maintainers))])
    way_out = "Ask one of the `master_maintainers`, or add yourself to them in Streamer's policy and export it again."
    yield Ban(
        "nodes",
        "master-taint-missing",
        all_of([by_others, guarded("variables.oldTaints"), negated(guarded("variables.newTaints"))]),
        f"This would take the last guard off one of the masters, which are dedicated. {way_out}",
    )
    yield Ban(
        "nodes",
        "master-taint-missing",
        all_of([by_others, negated(master("variables.newLabels"))]),
        f"This would take the node out of the masters, by removing its last role label. {way_out}",
    )
    effects = (settings.master_guard_effect,) if settings.master_guard_effect else HARD
    blanket = f't.?key.orValue("") == "" && t.?effect.orValue("") in {text(["", *effects])}'
    exempt = [
        "variables.ofDaemonSet",
        _of_platform(settings),
        f'variables.tolerations.exists(t, t.?key.orValue("") in {keys})',
        _asks_for_master(),
        _ensured(Requirement(role, "DoesNotExist") for role in (CONTROL_PLANE, MASTER)),
        _ensured([Requirement(WORKER, "Exists")]),
    ]
    yield Ban(
        "pods",
        "blanket-toleration-on-master",
        all_of([f"variables.tolerations.exists(t, {blanket})", negated(any_of(exempt))]),
        "This has a toleration without a key, and so could run on the masters, which are dedicated. Name the taints "
        f"that it needs or, if it belongs there, tolerate {CONTROL_PLANE} by name.",
    )


def _excepted(settings: Settings, ban: Ban, now: int) -> str:
    tests = []
    for index, each in enumerate(settings.exceptions):
        if not fnmatchcase(ban.rule, each.rule) or (each.until and millis(each.until) <= now):
            continue
        if ban.of == "nodes" and not (fnmatchcase("", each.namespace) and fnmatchcase("", each.workload)):
            continue
        if ban.of == "nodes" and asks_for_traits(each):
            continue
        if each.until:
            with _key(f"`exceptions[{index}].until`"):
                raise cel.Inexact("it has no clock. Export from a file without the date, and again on that day")
        with _key(f"`exceptions[{index}]`"):
            if ban.of == "nodes":
                tests.append(all_of(cel.like("object.metadata.name", pattern) for pattern in (each.name, each.node)))
            elif each.node != "*":
                raise cel.Inexact("it names a `node`, and a new pod has none yet. Export from a file without that key")
            else:
                entry = PodMatch(
                    namespace=each.namespace, workload=each.workload, pod_labels=each.pod_labels, requests=each.requests
                )
                # A template has no pod's name yet. Its pods are judged by theirs.
                name = any_of(['request.kind.kind != "Pod"', cel.like("object.metadata.name", each.name)])
                tests.append(all_of([_matches(entry), name]))
    return any_of(tests)


def bans(settings: Settings, now: int) -> list[Ban]:
    """Everything that is refused, less what a rule that is switched off or an exception lets pass."""
    found = [ban for pool in Policy(settings).pools.values() for ban in _of_pool(pool, settings)]
    if settings.masters == "dedicated":
        found += _of_masters(settings)
    return [
        ban._replace(when=all_of([ban.when, negated(_excepted(settings, ban, now))]))
        for ban in found
        if ban.when != FALSE and settings.enabled(ban.rule)
    ]
