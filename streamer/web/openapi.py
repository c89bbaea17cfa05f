"""An endpoint of the API, and the description that is made from its types."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from streamer import __version__
from streamer.query.live.filters import CHOICES, BadParameter
from streamer.web.replies import Error, json

LIMIT = 100
MAX_LIMIT = 1000
_PARAMETERS = {"limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": LIMIT}} | {
    name: {"type": "string", "enum": choices} for name, choices in CHOICES.items()
}
_FAILURES = {
    400: "A bad parameter, which it names.",
    401: "The token is missing or wrong.",
    403: "The request came from another site, or this console may not write.",
    404: "There is no such thing.",
    503: "The log is still being read, or cannot be read or written now.",
}


class Endpoint(NamedTuple):
    path: str
    answer: Callable[[web.Request], Awaitable[Any]]
    parameters: tuple[str, ...]
    method: str = "GET"
    body: type | None = None

    async def handle(self, request: web.Request) -> web.Response:
        for name in request.query.keys() - self.parameters:
            raise BadParameter(name, f"there is no such parameter; there are: {', '.join(self.parameters) or 'none'}")
        return json(await self.answer(request), self.status)

    @property
    def status(self) -> int:
        return 201 if self.method == "POST" else 200


def describe(endpoints: list[Endpoint]) -> dict[str, Any]:
    answers = [each.answer.__annotations__["return"] for each in endpoints]
    shapes = [Error, *answers, *(each.body for each in endpoints if each.body)]
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(shapes, references, strict=True))

    def reply(description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    def operation(endpoint: Endpoint, schema: dict[str, Any]) -> dict[str, Any]:
        places = dict.fromkeys(endpoint.parameters, "query") | ({"id": "path"} if "{id}" in endpoint.path else {})
        parameters = [
            {
                "name": name,
                "in": place,
                "required": place == "path",
                "schema": _PARAMETERS.get(name, {"type": "string"}),
            }
            for name, place in places.items()
        ]
        failures = {str(status): reply(why, schema_of[Error]) for status, why in _FAILURES.items()}
        responses = {str(endpoint.status): reply("The answer.", schema)} | failures
        body = {"requestBody": reply("What is asked for.", schema_of[endpoint.body])} if endpoint.body else {}
        return {"summary": endpoint.answer.__doc__, "parameters": parameters, "responses": responses} | body

    paths: dict[str, dict[str, Any]] = {}
    for each, answer in zip(endpoints, answers, strict=True):
        paths.setdefault(each.path, {})[each.method.lower()] = operation(each, schema_of[answer])

    return {
        "openapi": "3.1.0",
        "info": {"title": "Streamer", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}, {}],
    }
