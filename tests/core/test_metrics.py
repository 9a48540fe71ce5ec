import numpy as np
import pytest

from shapestream_core.geometry.metrics import summarize_errors
from shapestream_core.model.schema import load_builtin_schema


def test_error_summary_matches_known_values():
    labelled = np.zeros((3, 68, 2))
    labelled[:, 42:48, 0] = 80
    labelled[:, 45, 0], labelled[:, 8, 1] = 200, 600
    predicted = labelled + np.array([[[6, 8]], [[30, 40]], [[np.nan, np.nan]]])
    assert summarize_errors(predicted, labelled, load_builtin_schema("face68")) == pytest.approx(
        {
            "count": 3,
            "not_found": 1,
            "nme": 15,
            "nme_pupils": 30,
            "nme_box": 7.5,
            "failure_rate": 200 / 3,
            "auc": 0.5 / 3,
        }
    )
