"""A model for MLServer that takes 10 ms, and answers with the batch size that it may use."""

import asyncio

from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Sleeper(MLModel):  # type: ignore[misc]
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        await asyncio.sleep(0.01)
        items = payload.inputs[0].shape[0]
        data = [self.settings.max_batch_size] * items
        output = ResponseOutput(name="max_batch", shape=[items, 1], datatype="INT64", data=data)
        return InferenceResponse(model_name=self.name, outputs=[output])
