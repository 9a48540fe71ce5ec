import math
import runpy
import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from commands import ROOT, run_command
from scenes import COLLINS, render_scene, write_video
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.eyelids import close_eyelid

SCRIPT = ROOT / "examples/monitor_drowsiness.py"
Person = runpy.run_path(SCRIPT)["Person"]


def hold(seconds, eyes=0.3, mouth=0.05, pitch=0):
    """Return a face with these signals for each frame of `seconds` at 30 fps."""
    openness = {"left_eye": eyes, "right_eye": eyes, "mouth": mouth}
    return [SimpleNamespace(openness=openness, pose=Pose(0, pitch, 0))] * round(30 * seconds)


def monitor(faces):
    person = Person()
    for index, face in enumerate(faces):
        person.update(face, index / 30)
    return person


@pytest.mark.parametrize("open_eyes", [0.16, 0.3, 0.45])
def test_blinks_are_relative_to_the_persons_open_eyes(open_eyes):
    person = monitor((hold(1, open_eyes) + hold(0.1, open_eyes / 4)) * 3 + hold(1, open_eyes))
    assert person.blink_count == 3


def test_long_closure_counts_toward_perclos_and_is_not_a_blink():
    person = monitor(hold(4) + hold(2, eyes=0.04) + hold(2))
    assert person.format_summary().startswith("0 blinks, 0 yawns, PERCLOS 25%")


def test_reading_is_neither_blinking_nor_closed_eyes():
    noise = np.random.default_rng(0).uniform(0.01, 0.1, 200)
    reading = [face for eyes in noise for face in hold(1 / 30, eyes, pitch=-25)]
    person = monitor(hold(3) + reading + hold(1))
    assert (person.blink_count, person.closed_seconds) == (0, 0)


def test_hidden_parts_are_not_measured():
    person = monitor(hold(3, math.nan, math.nan))
    assert person.format_summary().startswith("0 blinks, 0 yawns, PERCLOS unknown")


def test_yawn_is_a_sustained_opening_and_counts_once():
    speech = (hold(0.3, mouth=0.6) + hold(0.2)) * 10
    yawn = hold(2, mouth=0.7) + hold(0.5, mouth=math.nan) + hold(2, mouth=0.7) + hold(1)
    assert [monitor(faces).yawn_count for faces in (speech, yawn, yawn * 2)] == [0, 1, 2]


def test_script_counts_the_blinks_in_a_video(local_client, tmp_path):
    frame = render_scene((COLLINS, 320, 240, 150))
    (face,) = local_client.locate(frame)
    region, points = Region(frame), face.points
    for eyelids in face.model.scheme.eyelids:
        region, points = close_eyelid(region, points, eyelids, 0.9)
    video = write_video(tmp_path / "a.avi", ([frame] * 12 + [region.pixels] * 4) * 2 + [frame] * 5)
    assert "face 0: 2 blinks, 0 yawns" in run_command(sys.executable, SCRIPT, video).stdout


def test_men_who_are_reading_do_not_blink(local_client, real_data):
    people, blink_times = defaultdict(Person), []
    for result in local_client.track(real_data / "videos/FourPeople_1280x720_60.mp4"):
        for face in result.faces:
            if "blink" in people[face.id].update(face, result.time) and face.box[2] < 700:
                blink_times.append(result.time)
    # The two men on the left look down at their leaflets from about 4 s and 5 s on.
    assert len(people) >= 4
    assert [time for time in blink_times if 5 < time < 7.7] == []
