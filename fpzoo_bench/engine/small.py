"""ONNX Runtime for batches so small that torch's cost for each layer outweighs the arithmetic.

Those batches are the long tail of every sequential attack, when few images are left.
"""

import io
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fpzoo_bench.engine.dense import agree

# Up to this size torch's elementwise operators stay on one thread, so its idle workers do not
# spin against ONNX Runtime's.
MOST_VALUES = 32768
WARM_UP = 200  # calls that lose about as much time as the export takes


class SmallBatches:
    def __init__(self, forward: Callable[[Tensor], Tensor], model: nn.Module) -> None:
        self.forward, self.model = forward, model
        self.small: Callable[[Tensor], Tensor] = forward
        self.calls = 0

    def __call__(self, images: Tensor) -> Tensor:
        if images.numel() > MOST_VALUES:
            return self.forward(images)
        self.calls += 1
        if self.calls == WARM_UP:
            self.small = self._export(images) or self.forward
        return self.small(images)

    def _export(self, images: Tensor) -> Callable[[Tensor], Tensor] | None:
        from fpzoo_bench.models.onnx import open_session

        try:
            file = io.BytesIO()
            with warnings.catch_warnings(action="ignore"):
                # The older exporter, which takes a tenth of the newer one's time.
                torch.onnx.export(
                    self.model,
                    (torch.cat([images, images]),),
                    file,  # type: ignore[arg-type]
                    input_names=["images"],
                    dynamic_axes={"images": [0]},
                    dynamo=False,
                )
            session = open_session(file.getvalue(), cuda=False)

            def run(images: Tensor) -> Tensor:
                feed = {"images": images.contiguous().numpy()}
                return torch.from_numpy(session.run(None, feed)[0])

            return run if agree(run(images), self.forward(images)) else None
        except Exception:  # an operator that ONNX lacks; the torch path serves as before
            return None
