"""Every serve option, declared once for the command line, the environment and `create_app`."""

import ipaddress
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dropneck.cores import MAX_THREADS
from dropneck.errors import OptionError

# Kubernetes puts DROPNECK_PORT=tcp://… in every pod beside a Service called dropneck.
_PORT_VARIABLE = "DROPNECK_HTTP_PORT"


def _as_hosts(value: Any) -> Any:
    names = value if isinstance(value, str) else ",".join(value)
    return tuple(name.strip().lower() for name in names.split(",") if name.strip())


def _as_key(value: Any) -> Any:
    """A key read from a file often ends in a newline, which no client can send."""
    return (value.strip() or None) if isinstance(value, str) else value


class AppOptions(BaseSettings):
    """The options that apply under any ASGI server."""

    model_config = SettingsConfigDict(
        env_prefix="DROPNECK_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    path: Path | None = None
    api_key: Annotated[SecretStr | None, BeforeValidator(_as_key)] = None
    threads: int | None = Field(
        None, ge=1, description="Inference threads in each worker. Default: its share of the cores, up to 8."
    )
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")
    allow_anonymous: bool = Field(False, description="Answer other machines without an API key.")
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_as_hosts)] = Field(
        (), description="Domain names, separated by commas, under which a server without a key answers."
    )
    max_body_mib: float = Field(32, gt=0, le=2048, description="The largest body, after decompression.")
    max_reply_mib: float = Field(64, gt=0, le=2048, description="The largest reply.")
    max_rows: int = Field(10_000, ge=1, description="The most rows in a request.")
    max_tokens: int = Field(
        2**20, ge=1, description="The most tokens in all the texts and pictures of a request."
    )
    max_batch_rows: int = Field(256, ge=1, description="The most rows in one run of a model.")
    max_queue: int = Field(1024, ge=1, description="The most requests that a worker holds; more get 503.")
    body_timeout: float = Field(30, gt=0, description="Seconds that a client has to send its request.")
    access_log: bool = Field(False, description="Log every request, and not only those that fail.")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """The options that were given, over the environment's, over the defaults."""
        try:
            return cls(**{_PORT_VARIABLE if name == "port" else name: given[name] for name in given})
        except ValidationError as error:
            first = error.errors()[0]
            raise OptionError(f"{_spell(str(first['loc'][0]))}: {first['msg']}") from None

    def threads_within(self, cores: int) -> int:
        return self.threads or min(max(1, cores), MAX_THREADS)


class ServeOptions(AppOptions):
    """Adds the options for the processes and the socket of `dropneck serve`."""

    host: str = Field(
        "127.0.0.1",
        description="Where to listen. Beyond loopback, set DROPNECK_API_KEY or --allow-anonymous.",
    )
    port: int = Field(
        8000, ge=0, le=65535, validation_alias=_PORT_VARIABLE, description="The port; 0 takes a free one."
    )
    workers: Annotated[int, Field(ge=1)] | Literal["auto"] = Field(
        1, description="Processes; 'auto' starts one for each core that the container may use."
    )
    max_connections: int = Field(4096, ge=1, description="The most connections that a worker keeps open.")
    drain_seconds: int = Field(
        0, ge=0, description="Keep answering for this long after SIGTERM, while a load balancer catches up."
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        options = super().parse(given)
        if not (_is_loopback(options.host) or options.api_key or options.allow_anonymous):
            raise OptionError(
                f"listening on {options.host} would open the models to other machines; "
                "set DROPNECK_API_KEY, or pass --allow-anonymous"
            )
        return options

    def share_out(self, cores: int) -> tuple[int, int]:
        """The number of workers, and of inference threads in each."""
        workers = cores if self.workers == "auto" else self.workers
        return workers, self.threads_within(cores // workers)


def _spell(field: str) -> str:
    if field.upper() == _PORT_VARIABLE:
        return f"--port ({_PORT_VARIABLE})"
    return f"--{field.replace('_', '-')} (DROPNECK_{field.upper()})"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
