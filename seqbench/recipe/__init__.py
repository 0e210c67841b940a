"""Recipes: the schema, a loader that tracks line numbers, and overrides. This package does not import torch."""

from seqbench.recipe.loader import RecipeDocument, find_shipped_recipes
from seqbench.recipe.overrides import Overrides
from seqbench.recipe.schema import EngineEntry, Recipe, TaskEntry, TuningResult

__all__ = ["EngineEntry", "Overrides", "Recipe", "RecipeDocument", "TaskEntry", "TuningResult", "find_shipped_recipes"]
