"""The MLServer runtime for real_server.py: an ONNX sentence encoder on one thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class OnnxModel(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options)
        # One worker serves in order of arrival, while the server goes on reading requests.
        self.worker = ThreadPoolExecutor(max_workers=1)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        ids = NumpyCodec.decode_input(payload.inputs[0])
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        run = self.worker.submit(self.session.run, None, inputs)
        hidden = (await asyncio.wrap_future(run))[0]
        embedding = NumpyCodec.encode_output("embedding", hidden.mean(axis=1))
        return InferenceResponse(model_name=self.name, outputs=[embedding])
