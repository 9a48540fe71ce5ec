"""Recipes that need no model-labelled tables, and versions of them that train in seconds."""

import tomllib

from shapestream_training.recipe import RECIPE, load_recipe

_COMMON = """
terms = "For tests."
sources = [{ set = "300w", share = 0.8 }, { set = "300w-lp", share = 0.2 }]
"""
_A = f"""{_COMMON}
role = "a"
shape_parameters = 12
framings = [{{ share = 1, shift = 0.12, log_scale = 0.2, degrees = 22 }}]
"""
_B = f"""{_COMMON}
role = "b"
shape_parameters = 24
negatives = 0.1
augmentation = {{ eyes_shut = 0.1 }}
framings = [
    {{ share = 0.7, shift = 0.02, log_scale = 0.04, degrees = 3 }},
    {{ share = 0.3, shift = 0.07, log_scale = 0.11, degrees = 12 }},
]
"""
_BACKBONE = (
    "[trunk]\nwidths = [16, 16, 24]\ndepths = [0, 1, 0]\nmerge_channels = 16\nmap_channels = 8\n"
)
_RECIPES = {
    "a": f"{_A}size = 32\nmargin = 1.5\n{_BACKBONE}",
    "b": (
        f"{_B}size = 48\nmargin = 1.25\n"
        f"stages = [{{ spacing = 5 }}, {{ spacing = 3 }}]\n{_BACKBONE}"
    ),
    "b-pixels": (
        f"{_B}size = 48\nmargin = 1.5\n"
        f'stages = [{{ source = "pixels", patch_size = 6, spacing = 1 }}]\n{_BACKBONE}'
    ),
    "detector": f'extends = "face-detector"\nsize = 64\n{_BACKBONE}map_stride = 8\n',
}


def small_recipe_file(directory, name, steps):
    path = directory / f"{name}.toml"
    path.write_text(f"{_RECIPES[name]}[schedule]\nsteps = {steps}\nbatch_size = 8\n")
    return path


def small_recipe(directory, name, steps):
    return load_recipe(str(small_recipe_file(directory, name, steps)))


def load_base_recipe(name, **changes):
    """Return the recipe "a" or "b" at the bundled crop size, with `changes` applied."""
    settings = {"name": name, "size": {"a": 64, "b": 96}[name], "schedule": {"steps": 1}}
    return RECIPE.validate_python(tomllib.loads(_RECIPES[name]) | settings | changes)
