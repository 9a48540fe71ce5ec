"""A server's resource limits, as `Describe` reports them."""

from dataclasses import dataclass

from shapestream_core.errors import LimitError

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """Each field has the name of its flag and of its `Limits` field in the .proto file."""

    message_bytes: int = 16 * MIB
    picture_pixels: int = 128_000_000
    pictures_per_request: int = 256
    boxes_per_picture: int = 1024
    open_calls: int = 1024
    waiting_bytes: int = 128 * MIB
    decoding_bytes: int = 1152 * MIB
    crops_per_message: int = 2048

    @property
    def max_memory_growth(self) -> int:
        """The bytes that a server may need beyond its idle size. Parsing copies a message twice."""
        messages = 3 * max(self.waiting_bytes, self.message_bytes)
        return self.decoding_bytes + messages + self.open_calls * 3 * MIB // 2

    def check_part_counts(self, box_count: int, region_count: int) -> None:
        """Raise `LimitError` if an image has too many boxes or regions."""
        if max(box_count, region_count) > self.boxes_per_picture:
            raise LimitError(
                f"the image has {box_count} boxes and {region_count} regions; "
                f"it may have at most {self.boxes_per_picture} boxes or regions"
            )
