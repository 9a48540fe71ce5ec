"""Report blinks, yawns and PERCLOS per person: python examples/monitor_drowsiness.py VIDEO

VIDEO may be a camera's index. PERCLOS is the percentage of time with closed eyes. Lowered eyelids
resemble closed ones, so the eyes are not measured while the head is tilted down. A long downward
gaze with a level head still raises PERCLOS, although it is no blink.
"""

import math
import sys
from collections import defaultdict, deque

import numpy as np

from shapestream import Client, Face

# Fractions of a person's open-eye baseline. The hysteresis keeps one blink from counting twice.
CLOSED_FRACTION, BLINK_FRACTION, OPEN_FRACTION = 0.3, 0.55, 0.7
MIN_BASELINE, BASELINE_FRAMES = 0.15, 900
MAX_BLINK_SECONDS = 0.5
LOOKING_DOWN_DEGREES = 12
YAWN_OPENNESS, MIN_YAWN_SECONDS = 0.45, 1.5
MAX_GAP_SECONDS = 0.25  # after a longer gap in a track, no blink or yawn continues


class Person:
    def __init__(self) -> None:
        self.blink_count = self.yawn_count = 0
        self.closed_seconds = self.measured_seconds = self.tracked_seconds = 0.0
        self.eye_history: deque[float] = deque(maxlen=BASELINE_FRAMES)
        self.open_pitch_history: deque[float] = deque(maxlen=BASELINE_FRAMES)
        self.previous_time = self.last_open_time = -math.inf
        self.has_closed = self.is_yawning = False
        self.mouth_open_seconds = 0.0

    def update(self, face: Face, time: float) -> list[str]:
        """Return the events, "blink" or "yawn", that `face` completes at `time` seconds."""
        step, self.previous_time = time - self.previous_time, time
        if step > MAX_GAP_SECONDS:
            step, self.last_open_time, self.mouth_open_seconds = 0, -math.inf, 0
        self.tracked_seconds += step
        has_blinked = self.update_eyes(face, time, step)
        has_yawned = self.update_mouth(face.openness["mouth"], step)
        self.blink_count += has_blinked
        self.yawn_count += has_yawned
        return ["blink"] * has_blinked + ["yawn"] * has_yawned

    def update_eyes(self, face: Face, time: float, step: float) -> bool:
        # fmax ignores one occluded (NaN) eye, and a wink.
        openness = float(np.fmax(face.openness["left_eye"], face.openness["right_eye"]))
        if math.isnan(openness) or face.pose is None:
            self.last_open_time = -math.inf
            return False
        self.eye_history.append(openness)
        fraction = openness / max(float(np.percentile(self.eye_history, 80)), MIN_BASELINE)
        if fraction > OPEN_FRACTION:
            is_blink = self.has_closed and time - self.last_open_time <= MAX_BLINK_SECONDS
            self.last_open_time, self.has_closed = time, False
            self.open_pitch_history.append(face.pose.pitch)
            self.measured_seconds += step
            return is_blink
        baseline_pitch = np.median(self.open_pitch_history or [0])
        if face.pose.pitch > baseline_pitch - LOOKING_DOWN_DEGREES:
            self.measured_seconds += step
            self.closed_seconds += step if fraction < CLOSED_FRACTION else 0
            self.has_closed |= fraction < BLINK_FRACTION
        return False

    def update_mouth(self, openness: float, step: float) -> bool:
        # Both comparisons are false for an occluded (NaN) mouth, so its state is unchanged.
        if openness > YAWN_OPENNESS:
            self.mouth_open_seconds += step
        elif openness < OPEN_FRACTION * YAWN_OPENNESS:
            self.mouth_open_seconds, self.is_yawning = 0, False
        is_new_yawn = not self.is_yawning and self.mouth_open_seconds >= MIN_YAWN_SECONDS
        self.is_yawning |= is_new_yawn
        return is_new_yawn

    def format_summary(self) -> str:
        measured = self.measured_seconds
        perclos = f"{self.closed_seconds / measured:.0%}" if measured else "unknown"
        return (
            f"{self.blink_count} blinks, {self.yawn_count} yawns, PERCLOS {perclos} "
            f"(eyes measured for {measured:.1f} of {self.tracked_seconds:.1f} s)"
        )


def main(source: str) -> None:
    people: defaultdict[int | None, Person] = defaultdict(Person)
    try:
        with Client() as client:
            for result in client.track(int(source) if source.isdecimal() else source):
                for face in result.faces:
                    for event in people[face.id].update(face, result.time):
                        print(f"{result.time:.2f} s: face {face.id}: {event}", flush=True)
    finally:
        for face_id, person in people.items():
            print(f"face {face_id}: {person.format_summary()}")


if __name__ == "__main__":
    main(sys.argv[1])
