"""How much of its journals a bench keeps."""

from pydantic import ByteSize, Field

from gridbench.core.settings import Duration, Settings

SEGMENT_BYTES = 32 * 2**20
SEGMENTS_KEPT = 8  # at least, so that deleting one takes a small part of what is allowed


class Retention(Settings):
    """With neither `quota` nor `keep`, nothing is ever deleted."""

    quota_bytes: ByteSize | None = Field(None, ge=1_000_000, alias="quota")
    """For the journals of all this bench's live runs in one folder, such as 20GB."""
    keep_s: Duration | None = Field(None, alias="keep")
    """How long samples and verdicts are kept, such as 90d."""
    around_s: Duration = Field(30.0, alias="around")
    """How long before and after an alarm its samples and verdicts are kept."""

    @property
    def segment_bytes(self) -> int:
        return min(SEGMENT_BYTES, self.quota_bytes // SEGMENTS_KEPT) if self.quota_bytes else SEGMENT_BYTES

    @property
    def segment_s(self) -> float:
        return self.keep_s / SEGMENTS_KEPT if self.keep_s else float("inf")
