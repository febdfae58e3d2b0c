"""Our translations of the PyTorch operators that the exporter gets wrong, or fails on. They emit standard ONNX."""

from conversion.sources.pytorch.translations import arithmetic, indexing, layers  # noqa: F401 (registers the translations)
from conversion.sources.pytorch.translations.table import TRANSLATIONS, aten, op, translates

__all__ = ["TRANSLATIONS", "aten", "op", "translates"]
