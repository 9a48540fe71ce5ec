"""Transcoding of a source's audio track into an output video."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
import av.container
import numpy as np

from shapestream.media.frames import AudioReference
from shapestream.media.video_reader import Timeline, open_container
from shapestream_core.arrays import Array

_SAMPLE_RATE = 48_000
# Timestamps are rounded, so a smaller offset from the sample count is not corrected.
_MAX_OFFSET_SAMPLES = _SAMPLE_RATE // 50


class AudioTranscoder:
    """Encodes the audio of `reference`, if it has any, with `codec` as a new stream of `output`.

    The result is mono or stereo at 48 kHz, on the timeline of the source's frames.
    """

    def __init__(
        self, reference: AudioReference, output: av.container.OutputContainer, codec: str
    ) -> None:
        self._input = open_container(reference.location)
        self._output, self._start_time = output, reference.start_time
        self._sample_count = 0
        self._stream: av.AudioStream | None = None
        source = self._input.streams.best("audio")
        if isinstance(source, av.AudioStream) and source.cctx:
            self._layout = "mono" if source.cctx.layout.nb_channels == 1 else "stereo"
            stream = output.add_stream(codec, _SAMPLE_RATE, layout=self._layout)
            assert isinstance(stream, av.AudioStream)
            self._stream, self._chunks = stream, self._read_chunks(source)

    def write_until(self, seconds: float) -> None:
        """Encode the audio up to `seconds` from the first frame; infinity encodes all of it."""
        while self._stream and self._sample_count < seconds * _SAMPLE_RATE:
            if (samples := next(self._chunks, None)) is None:
                return
            frame = av.AudioFrame.from_ndarray(samples, "fltp", self._layout)
            frame.sample_rate, frame.time_base = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE)
            frame.pts = self._sample_count
            self._sample_count += samples.shape[1]
            self._output.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the packets that the encoder has buffered."""
        if self._stream:
            self._output.mux(self._stream.encode(None))

    def close(self) -> None:
        """Close the source."""
        self._input.close()

    def _read_chunks(self, source: av.AudioStream) -> Iterator[Array]:
        """Yield (channels, samples) float32 arrays from time 0 on, with silence in the gaps."""
        timeline, input_format = None, None
        for frame in self._decode_frames(source):
            timeline = timeline or Timeline(self._start_time, frame.samples / frame.sample_rate)
            offset = round(timeline.advance(frame.time) * _SAMPLE_RATE) - self._sample_count
            if self._sample_count and abs(offset) <= _MAX_OFFSET_SAMPLES:
                offset = 0
            if input_format != (frame_format := (frame.format.name, frame.layout.name, frame.rate)):
                input_format = frame_format
                resampler = av.AudioResampler("fltp", self._layout, _SAMPLE_RATE)
            frame.pts = None
            for resampled in resampler.resample(frame):
                samples = resampled.to_ndarray()
                while offset > 0:
                    silence = np.zeros((len(samples), min(offset, _SAMPLE_RATE)), np.float32)
                    offset -= silence.shape[1]
                    yield silence
                if -offset < samples.shape[1]:
                    yield np.ascontiguousarray(samples[:, -offset:])

    def _decode_frames(self, source: av.AudioStream) -> Iterator[av.AudioFrame]:
        """Skip corrupt packets, and stop at a read error, which the video reader reports."""
        with suppress(av.FFmpegError):
            for packet in self._input.demux(source):
                with suppress(av.FFmpegError):
                    yield from packet.decode()
