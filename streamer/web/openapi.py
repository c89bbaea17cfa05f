"""An endpoint of the API, and the description that is made from its types."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from streamer import __version__
from streamer.query.live.filters import CHOICES, BadParameter
from streamer.web.replies import Error, json

LIMIT, MAX_LIMIT = 100, 1000
_PARAMETERS = {"limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": LIMIT}} | {
    name: {"type": "string", "enum": choices} for name, choices in CHOICES.items()
}
_FAILURES = {
    400: "A bad parameter, which it names.",
    401: "The token is missing or wrong.",
    404: "There is no such thing.",
    503: "The log cannot be read now.",
}


class Endpoint(NamedTuple):
    path: str
    answer: Callable[[web.Request], Awaitable[Any]]
    parameters: tuple[str, ...]

    async def handle(self, request: web.Request) -> web.Response:
        for name in request.query.keys() - self.parameters:
            raise BadParameter(name, f"there is no such parameter; there are: {', '.join(self.parameters) or 'none'}")
        return json(await self.answer(request))


def describe(endpoints: list[Endpoint]) -> dict[str, Any]:
    shapes = [Error, *(each.answer.__annotations__["return"] for each in endpoints)]
    (error, *answers), schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")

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
        failures = {str(status): reply(why, error) for status, why in _FAILURES.items()}
        responses = {"200": reply("The answer.", schema)} | failures
        return {"get": {"summary": endpoint.answer.__doc__, "parameters": parameters, "responses": responses}}

    return {
        "openapi": "3.1.0",
        "info": {"title": "Streamer", "version": __version__},
        "paths": {each.path: operation(each, schema) for each, schema in zip(endpoints, answers, strict=True)},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}, {}],
    }
