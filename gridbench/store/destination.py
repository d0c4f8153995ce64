"""Where a run is forwarded to."""

from pydantic import Field, field_validator

from gridbench.core.settings import Settings, split_url


class Destination(Settings):
    url: str
    """The server's address. Its login comes from the environment."""
    database: str = Field("gridbench", pattern=r"^\w[\w./-]*$")
    """On InfluxDB 2.x, the bucket."""

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        split_url(url, {"http": 80, "https": 443})
        return url.rstrip("/")

    @property
    def key(self) -> str:
        return f"{self.url} {self.database}"
