"""Serves the voter. Only MLServer imports this."""

import voter
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Voter(MLModel):
    async def predict(self, payload):
        chances = voter.predict(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("chance", chances)]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
