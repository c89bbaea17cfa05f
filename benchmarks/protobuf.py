"""Pods in the form that a real cluster keeps in etcd. From JSON, the API server is too slow to be the load."""

from benchmarks import objects

_KEY, _PATH = b"/registry/pods/default/template", "/api/v1/namespaces/default/pods/template"
_BEAT = 2**256 - 1


class Protobuf:
    """The server encodes one pod of each shape. Values of the same lengths then fit in the same bytes."""

    def __init__(self, plane, as_json):
        self._plane, self._as_json, self._templates = plane, as_json, {}

    def pod(self, owner_kind, *, bound=True, variant="", ready=True, beat=0, **fields):
        shape = owner_kind, bound, variant, ready, *map(len, fields.values())
        if shape not in self._templates:
            self._templates[shape] = self._template(owner_kind, fields, bound=bound, variant=variant, ready=ready)
        return self._templates[shape] % objects.values(beat, fields)

    def _template(self, owner_kind, fields, **how):
        marks = {key: (b"~%d" % n).ljust(len(value), b"~") for n, (key, value) in enumerate(fields.items())}
        self._plane.store_raw([(_KEY, self._as_json(owner_kind, beat=_BEAT, **how, **marks))])
        encoded = self._plane.call("GET", _PATH, headers={"Accept": "application/vnd.kubernetes.protobuf"})
        self._plane.store_raw([(_KEY, None)])
        template = encoded.replace(b"%", b"%%")
        for key, mark in objects.values(_BEAT, marks).items():
            template = template.replace(mark, b"%%(%b)b" % key)
        return template
