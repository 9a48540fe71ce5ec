#!/bin/bash
# Trains `fast` and `accurate` into runs/, from the datasets in $SHAPESTREAM_DATA. Run it again to resume.
# Usage: train_face_models.sh FACE_LANDMARKER_TASK_FILE [OPTIONS OF `shapestream train`]
set -euo pipefail
landmarker=$1; shift
repository=$(cd "$(dirname "$0")/../.." && pwd)
tables=runs/model-labelled

if [ ! -f $tables/blendshapes.csv ]; then
    python -m venv runs/mediapipe
    runs/mediapipe/bin/pip install --quiet mediapipe pillow pydantic pyyaml typer
    PYTHONPATH="$repository/core:$repository/training" runs/mediapipe/bin/python \
        "$repository/training/scripts/label_blendshapes.py" \
        "$SHAPESTREAM_DATA" "$landmarker" $tables/blendshapes.csv
fi

python -m shapestream train teacher teacher-dino --out runs/teachers --no-export "$@"
if [ ! -f $tables/lookalikes.csv ]; then  # the last table that `label` writes
    python -m shapestream label --teacher runs/teachers --student fast --out $tables
fi
python -m shapestream train face-detector fast-a fast-b --from fast --out runs/fast --no-export "$@"

mkdir -p runs/accurate/checkpoints
cp runs/teachers/checkpoints/teacher.safetensors \
    runs/fast/checkpoints/{face-detector,fast-a}.safetensors runs/accurate/checkpoints
python -m shapestream train accurate-b --out runs/accurate --no-export "$@"
python -m shapestream ensemble runs/accurate

for model in fast accurate; do
    python -m shapestream export runs/$model --precision fp16 --precision int8
done
