"""The bundled detector and thresholds, under the conditions of benchmarks/detection.py."""

from functools import partial

import pytest

from detection import add_backlight, add_black_mask, add_half_shadow, match_boxes
from portraits import Portrait
from scenes import COLLINS, HOPPER, PIXELS
from shapestream_core.geometry.rois import get_bounding_boxes


@pytest.mark.parametrize("name", [COLLINS, HOPPER])
@pytest.mark.parametrize(
    "add_condition",
    [add_black_mask, partial(add_backlight, gain=0.2), add_half_shadow],
    ids=["mask", "backlight", "half-shadow"],
)
def test_face_is_detected_in_an_image_and_in_video(local_client, name, add_condition):
    (face,) = local_client.locate(PIXELS[name])
    view = add_condition(Portrait(PIXELS[name], face.points).place_in_frame(150))
    boxes = get_bounding_boxes(view.points[None])
    (result,) = local_client.track([view.pixels])
    for faces in (local_client.locate(view.pixels), result.faces):
        assert len(faces) == 1
        assert match_boxes(boxes, faces).all()
