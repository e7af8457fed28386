"""Decisions over HTTP. The bodies' keys are the arguments of `Live`'s methods."""

import gc
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import ASGIApp, Receive, Scope, Send

from border_jax.datasets.live_log import as_json
from border_jax.errors import BorderError, ConfigError, Conflict, LimitReached, LogError, UnknownId
from border_jax.live import inputs
from border_jax.live.fixed_policy import FixedPolicy
from border_jax.live.guard import Guard, is_loopback
from border_jax.live.live import Live
from border_jax.utils.terminal import printable

logger = logging.getLogger(__name__)

MOST_IN_A_BATCH = 1_000
_STATUSES = {UnknownId: 404, Conflict: 409, LimitReached: 429, ConfigError: 422, LogError: 507}
_SECONDS_TO_FINISH = 5  # After a stop signal, requests that are under way have so long.

Name = str | int | None


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Act(_Body):
    """One `observation`, or a list of `observations` with lists of `episodes` and `action_masks` beside it."""

    observation: Any = None
    episode: Name = None
    action_mask: Any = None
    observations: Annotated[list[Any] | None, Field(max_length=MOST_IN_A_BATCH)] = None
    episodes: list[Name] | None = None
    action_masks: list[Any] | None = None

    def requests(self) -> list[inputs.Request]:
        """Return the arguments of each decision."""
        if (self.observation is None) == (self.observations is None):
            raise ConfigError("give either this, or a list as `observations`", "observation")
        count = 1 if self.observations is None else len(self.observations)
        lists = [self.observations if self.observation is None else [self.observation]]
        for key in ("episode", "action_mask"):
            one, each = getattr(self, key), getattr(self, f"{key}s")
            if each is not None and (len(each) != count or one is not None):
                raise ConfigError(f"should have one entry for each observation, in place of `{key}`", f"{key}s")
            lists.append([one] * count if each is None else each)
        return list(map(inputs.Request, *lists))  # type: ignore[arg-type]


class Reward(_Body):
    """What a decision earned, and the `action` that was really taken if that was another."""

    id: int
    value: float
    action: Any = None
    costs: dict[str, float] | None = None


class End(_Body):
    """An episode that has ended, or with an `observation` one that is cut off."""

    episode: str | int
    observation: Any = None
    action_mask: Any = None


class Decision(BaseModel):
    """What to do. The `probability` is null for an action with a continuous part."""

    id: int
    action: Any
    probability: float | None
    decided_by: str


class Decisions(BaseModel):
    """The answer to `observations`, in their order."""

    decisions: list[Decision]


def make_app(live: Live | FixedPolicy, token: str | None) -> ASGIApp:
    """Return the service. Its handlers take less time than handing them to a thread would, so they run in turn."""
    # The pages that show OpenAPI would load scripts from elsewhere.
    about = {"title": "border-jax", "version": metadata.version("border-jax"), "description": str(live.spec)}
    app = FastAPI(**about, docs_url=None, redoc_url=None)  # type: ignore[arg-type]

    @app.post("/act", response_model=Decision | Decisions)
    async def act(body: Act) -> Response:
        """Decide what to do."""
        decisions = [decision._asdict() for decision in live.act_on_all(body.requests())]
        return _json(decisions[0] if body.observations is None else {"decisions": decisions})

    @app.post("/reward")
    async def reward(body: Reward) -> Response:
        """Report what a decision earned. The same request twice counts once."""
        live.reward(body.id, body.value, body.action, body.costs)
        return _json({})

    @app.post("/end")
    async def end(body: End) -> Response:
        """End an episode."""
        live.end(body.episode, body.observation, body.action_mask)
        return _json({})

    @app.get("/status")
    async def status() -> Response:
        """Say how it is going."""
        return _json(live.status())

    @app.exception_handler(BorderError)
    async def refuse(request: Request, error: BorderError) -> Response:
        return _refusal(error)

    @app.exception_handler(RequestValidationError)
    async def name_the_field(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        field = next((part for part in first["loc"][1:] if isinstance(part, str)), "body")
        return _json({"detail": f"{field}: {first['msg']}"}, 422)

    return Guard(_Shortcut(app, {"/act": (Act, act), "/reward": (Reward, reward), "/end": (End, end)}), token)


@dataclass
class _Shortcut:
    """Hands a well-formed request straight to its handler, since FastAPI's way there takes longer than a decision."""

    app: FastAPI
    posts: Mapping[str, tuple[type[_Body], Callable[[Any], Awaitable[Response]]]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"] not in self.posts:
            return await self.app(scope, receive, send)
        model, handler = self.posts[scope["path"]]
        try:
            body = model.model_validate(json.loads((await receive())["body"]))
        except (ValueError, RecursionError):
            return await self.app(scope, receive, send)  # It says what is wrong.
        try:
            response = await handler(body)
        except BorderError as error:
            response = _refusal(error)
        return await response(scope, receive, send)


def _refusal(error: BorderError) -> Response:
    code = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)
    if code < 500:
        return _json({"detail": str(error)}, code)
    logger.error("%s", printable(str(error)))
    return _json({"detail": "the log cannot be written" if code == 507 else "the policy or fallback failed"}, code)


def _json(content: Any, status: int = 200) -> Response:
    return Response(as_json(content), status, media_type=JSONResponse.media_type)


def bind(host: str, port: int, token: str | None) -> socket.socket:
    """Take the port, so that a clash shows before anything is loaded or written."""
    if not (token or is_loopback(host)):
        raise ConfigError(
            f"{host} is not loopback, so it needs a bearer token in the variable BORDER_JAX_TOKEN", "--host"
        )
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener


def serve(live: Live | FixedPolicy, listener: socket.socket, token: str | None) -> None:
    """Answer requests until a stop signal comes, which is then raised again."""
    options: Any = {"access_log": False, "log_config": None, "proxy_headers": False, "ws": "none", "lifespan": "off"}
    config = uvicorn.Config(make_app(live, token), timeout_graceful_shutdown=_SECONDS_TO_FINISH, **options)
    gc.freeze()  # Otherwise a sweep of all that was imported would hold up a request now and then.
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(config).run([listener])
