"""The variables that hold an encoder's output."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch import quantise
from geobatch.encoders import Encoder
from geobatch.places.base import Places
from geobatch.store.layout import Variable


def feature_variables(places: Places, name: str, encoder: Encoder) -> list[Variable]:
    """Declare a feature, after its scales if it is stored as int8."""
    shared, dim = places.feature_attributes(), places.feature_dim(name)
    attributes = shared | {"geobatch:encoder": encoder.label()}
    attributes |= {"geobatch:discrete": True} if encoder.discrete else {}
    if classes := encoder.class_names:
        attributes |= {
            "flag_values": list(classes),
            "flag_meanings": " ".join(
                re.sub(r"[^\w.+@-]", "_", one) or "_" for one in classes.values()
            ),
            "geobatch:class_names": list(classes.values()),
        }
    along = places.dims_of(encoder)
    feature = Variable(
        name=name,
        dims=(*along[:-2], dim, *along[-2:]) if places.grid else (*along, dim),
        dtype=encoder.output_dtype.name,
        attributes=attributes,
        origin="encoder",
        feature=name,
        fill_value=int(encoder.missing_value) if encoder.output_dtype.kind == "i" else None,
    )
    if not quantise.is_quantised(encoder):
        return [feature]
    scales = {
        "name": quantise.scale_name(name),
        "dims": along,
        "attributes": quantise.scale_attributes(name, shared),
    }
    levels = {
        "dtype": "int8",
        "attributes": quantise.level_attributes(name, attributes),
        "fill_value": quantise.NO_DATA,
    }
    return [feature.model_copy(update=scales), feature.model_copy(update=levels)]


def as_stored(
    places: Places, name: str, encoder: Encoder, values: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Turn an encoder's output into the arrays that `feature_variables` declared."""
    if not quantise.is_quantised(encoder):
        return {name: values}
    levels, scales = quantise.quantise(np.asarray(values), axis=-3 if places.grid else -1)
    return {name: levels, quantise.scale_name(name): scales}
