"""Every setting of the service. Each is also a POOLSERVE_* variable and a flag of `poolserve serve`."""

from typing import Any, Literal

from pydantic import BaseModel, ByteSize, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 1 << 20


class Limits(BaseModel):
    """What one request may ask for, and what all of them may hold together."""

    max_body_bytes: ByteSize = Field(
        ByteSize(256 * MIB), gt=0, description="Largest request body, also after gzip or npz decompression."
    )
    max_output_bytes: ByteSize = Field(
        ByteSize(512 * MIB), gt=0, le=4000 * MIB, description="Largest output, its indices included."
    )
    max_work_seconds: float = Field(30, gt=0, description="Most work in one request, as estimated time on one core.")
    max_json_bytes: ByteSize = Field(
        ByteSize(32 * MIB), gt=0, description="Largest JSON text, not counting its base64 strings."
    )
    max_json_depth: int = Field(32, gt=0, le=128, description="Deepest nesting of JSON lists and objects.")
    max_inflight_bytes: ByteSize = Field(
        ByteSize(384 * MIB), gt=0, description="Memory for the tensors of all requests, shared out among the workers."
    )
    max_queued_jobs: int = Field(256, gt=0, description="Most jobs on one device, or translations, per worker.")
    max_connections: int = Field(1024, gt=0, description="Most open connections of one worker.")
    room_wait_seconds: float = Field(3, ge=0, description="How long a request waits for memory or a queue place.")
    stall_seconds: float = Field(15, gt=0, description="How long headers may take, or an upload or a reply may stall.")


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="POOLSERVE_")

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    api_key: SecretStr | None = Field(None, description="Require `Authorization: Bearer KEY`.")
    workers: int = Field(1, gt=0, description="Server processes. They share the cores and the memory budget.")
    cpu_threads: int | None = Field(
        None, gt=0, description="Kernel threads per worker. By default, its share of the cgroup quota and affinity."
    )
    cuda_streams: int = Field(4, gt=0, description="Threads per GPU and worker, each with its own stream and buffers.")
    cuda_memory_bytes: ByteSize | None = Field(
        None, gt=0, description="Memory on each GPU, shared out among the workers. By default, half of what is free."
    )
    drain_seconds: int = Field(1, ge=0, description="How long the port stays open, not ready, after SIGTERM.")
    shutdown_seconds: int = Field(25, gt=0, description="How long requests in flight then have to finish.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`info` logs every request, `warning` only those that the service failed or shed."
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Take an empty value as the default. An empty key is kept to be refused, or the service would be open."""
        return {name: value for name, value in values.items() if value != "" or name == "api_key"}

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        text = key.get_secret_value().strip()
        if not text or not text.isprintable():
            raise ValueError("the key is blank or holds a control character; to serve without a key, do not set it")
        return SecretStr(text)
