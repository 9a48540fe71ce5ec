import numpy as np

from label_files import write_dataset
from shapestream_core.annotations.directory import read_labels


def test_split_directories_and_two_values_per_point(tmp_path):
    files = {
        "data.yml": "kpt_shape: [3, 2]\nnames: {0: no}\nkpt_names: {0: [nose, ear, tail]}",
        "labels/train/0.txt": "# comment\n0 .5 .5 1 1 .1 .1 0 0 .9 .5",
        "labels/val/0.txt": "0 .5 .5 1 1 .2 .1 .5 .5 .9 .5",
        "labels/val/1.txt": "",
    }
    image_names = ["images/train/0.jpg", "images/val/0.jpg", "images/val/1.jpg"]
    train, validation = read_labels(write_dataset(tmp_path, files, image_names))
    assert [train.image_path, validation.image_path] == [tmp_path / x for x in image_names[:2]]
    assert (train.category, train.point_names) == ("no", ("nose", "ear", "tail"))
    np.testing.assert_allclose(train.points, [(4.5, 3.5), (np.nan, np.nan), (44.5, 19.5)])
