"""Everything that needs torch: `wrap`, the `torch.compile` backend, and the export to ONNX."""

from obliq.torch_plugin.exporting import export
from obliq.torch_plugin.wrapping import wrap

__all__ = ["export", "wrap"]
