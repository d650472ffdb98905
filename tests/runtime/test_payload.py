import pickle
import threading

import pytest
from pydantic import BaseModel

import geobatch as gb
from geobatch.errors import SettingsError
from geobatch.runtime.payload import pickle_classes


def test_a_class_is_sent_without_the_variables_of_the_function_that_defined_it():
    token, _lock = "not for the workers", threading.Lock()

    class Offset(BaseModel):
        degrees: float

    class Shifted(gb.Encoder):
        offset: "Offset"
        feature_names = property(lambda self: ["lon"])

        def _fill(self, out, /, *, lon, lat):
            out[:, 0] = lon + self.offset.degrees

    sent = pickle_classes([Shifted])
    assert token.encode() not in sent
    (received,) = pickle.loads(sent)
    assert received(offset={"degrees": 1}).encode(lon=[2], lat=[0]).tolist() == [[3]]


def test_a_class_that_uses_what_cannot_be_pickled_is_explained():
    lock = threading.Lock()

    class Locked(gb.Encoder):
        def _fill(self, out, /, *, lon, lat):
            with lock:
                out[:] = 0

    with pytest.raises(SettingsError, match="Locked cannot be sent to the workers"):
        pickle_classes([Locked])
