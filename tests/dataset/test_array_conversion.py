"""The conversions through buffers agree with PyArrow's own."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lgdata.dataset.arrays import to_arrow, to_numpy

VALUES_BY_TYPE = {
    "string": st.text(),
    "bool": st.booleans(),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "uint64": st.integers(0, 2**53),
    "float32": st.floats(width=32, allow_nan=False),
}


@pytest.mark.parametrize("type_name", VALUES_BY_TYPE)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_conversions_equal_those_of_pyarrow(type_name, data):
    dtype = pa.type_for_alias(type_name)
    values = data.draw(st.lists(st.none() | VALUES_BY_TYPE[type_name], max_size=20))
    expected = pa.array(values, dtype)
    array = to_arrow(values, dtype)
    array.validate(full=True)
    assert array.equals(expected)
    column = pa.chunked_array([expected[3:], expected[:0], expected[:3]])
    np.testing.assert_array_equal(to_numpy(column), column.to_numpy(), strict=True)


@pytest.mark.parametrize("values", [[2**40], np.array([2**40])])
def test_integer_out_of_range_is_refused(values):
    with pytest.raises((OverflowError, ValueError)):
        to_arrow(values, pa.int32())
