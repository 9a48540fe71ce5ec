"""The time and peak memory of loading many full-size images for training, and of the first steps.

The images are hard links to one portrait, upscaled to 12 megapixels.
"""

import resource
import tempfile
import time
from pathlib import Path

import cv2
import typer

from shapestream import Client
from shapestream.media.demo import load_portrait
from shapestream_training import loop
from shapestream_training.model_plan import plan_model
from shapestream_training.recipe import ModelRecipe


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        cv2.imwrite(
            temporary_directory + "/0.jpg",
            cv2.resize(load_portrait("grace-hopper.jpg"), (3200, 3750)),
        )
        with Client() as client:
            (face,) = client.locate(directory / "0.jpg", max_faces=1)
        for index in range(count):
            (directory / f"{index}.pts").write_text(
                "".join(f"{x} {y}\n" for x, y in face.points + 1)
            )
            if index:
                (directory / f"{index}.jpg").hardlink_to(directory / "0.jpg")
        started = time.perf_counter()
        for recipe in plan_model(ModelRecipe(), directory).recipes:
            loop.make_task(recipe, directory)
        seconds = time.perf_counter() - started
        loop.train(recipe, directory, directory / "model", minutes=0.02)
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{count} images: loaded in {seconds:.0f} s; {peak_gib:.2f} GiB at the peak")


if __name__ == "__main__":
    typer.run(main)
