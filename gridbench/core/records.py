"""The base of the typed records that gridbench writes as JSON and reads back."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gridbench.core.errors import BadInput


class JsonRecord(BaseModel):
    """A record that writes only the fields that it was given, so that one of an older format keeps its keys."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    @classmethod
    def from_json(cls, data: Any, origin: object) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as failure:
            error = failure.errors()[0]
            raise BadInput(f"{origin}: damaged: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
