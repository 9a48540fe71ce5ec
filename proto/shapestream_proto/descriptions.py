"""The description of a model, which the server and the in-process client both return."""

from shapestream_core.model.manifest import ModelManifest
from shapestream_proto.v1 import landmarks_pb2 as pb


def describe_model(name: str, manifest: ModelManifest, precision: str) -> pb.Model:
    return pb.Model(
        name=name,
        channels=manifest.channels,
        has_detector=manifest.detector is not None,
        precision=precision,
        card_json=manifest.model_dump_json(),
        point_names=manifest.scheme.point_names,
        opening_names=manifest.scheme.openings,
        blendshape_names=manifest.blendshape_names,
    )
