import copy
import dataclasses
import math
import pickle
from collections.abc import Sequence
from typing import Literal, Optional

import numpy as np
import pytest
from numpy.typing import NDArray

import lazyonnx as lx
from lazyonnx import ops
from lazyonnx.ops.nodes import attributes_of

Kind = lx.AttributeType
GRAPH = lx.Graph("g")


def declared(annotation, **options):
    namespace = {"__annotations__": {"a": annotation}, "a": ops.attr(**options)}
    return ops.operator(domain="test")(type("Op", (), {**namespace, "__module__": __name__}))


@pytest.mark.parametrize(
    ("annotation", "given", "kind", "value"),
    [
        (float, 2, Kind.FLOAT, 2.0),
        (float, np.float32(0.5), Kind.FLOAT, 0.5),
        (int, np.int8(3), Kind.INT, 3),
        (int, True, Kind.INT, 1),
        (str, "é", Kind.STRING, "é"),
        (str, b"\xff", Kind.STRING, "\udcff"),
        (list[float], [1, 2], Kind.FLOATS, (1.0, 2.0)),
        (list[float], [], Kind.FLOATS, ()),
        (list[float], np.arange(2), Kind.FLOATS, (0.0, 1.0)),
        (list[float], np.arange(4, dtype=">f4")[::2], Kind.FLOATS, (0.0, 2.0)),
        (tuple[int, ...], range(300), Kind.INTS, tuple(range(300))),
        (Sequence[int], np.array([1], np.uint64), Kind.INTS, (1,)),
        (ops.Ints, np.array([]), Kind.INTS, ()),
        (list[str], np.array(["a", "bc"]), Kind.STRINGS, ("a", "bc")),
        (ops.Strings, ["a"] * 300, Kind.STRINGS, ("a",) * 300),
        (list[str], [], Kind.STRINGS, ()),
        (list[float] | NDArray[np.float32] | None, [1], Kind.FLOATS, (1.0,)),
        (Optional[int], 1, Kind.INT, 1),  # noqa: UP045
        ("list[float] | None", [1], Kind.FLOATS, (1.0,)),
        (Literal["a", "b"], "b", Kind.STRING, "b"),
        (lx.Tensor, np.ones(2), Kind.TENSOR, lx.Tensor.from_array(np.ones(2))),
        (lx.Graph | None, GRAPH, Kind.GRAPH, GRAPH),
    ],
)
def test_the_annotation_decides_the_attributes_type(annotation, given, kind, value):
    (attribute,) = attributes_of(declared(annotation)(a=given))
    assert (attribute.name, attribute.type, attribute.value) == ("a", kind, value)


@pytest.mark.parametrize(
    ("annotation", "given", "error", "words"),
    [
        (int, 1.5, TypeError, "a takes int, not float"),
        (float, "1", TypeError, "not str"),
        (float, None, TypeError, "not NoneType"),
        (int, 2**63, ValueError, "64 bits"),
        (list[int], np.array([2**63], np.uint64), ValueError, "64 bits"),
        (list[int], np.ones(2), TypeError, "holds float"),
        (list[str], "abc", TypeError, "a list of str, not str"),
        (list[str], ["a", 1], TypeError, "holds int"),
        (list[float], 1.0, TypeError, "not float"),
        (list[float], {1.0}, TypeError, "not set"),
        (list[float], np.ones((2, 2)), TypeError, "ravel"),
        (Literal["a", "b"], "c", ValueError, "one of 'a', 'b', not 'c'"),
        (list[Literal[0, 1]], [0, 2], ValueError, "not 2"),
        (lx.Graph, "g", TypeError, "takes Graph"),
    ],
)
def test_a_wrong_value_is_refused(annotation, given, error, words):
    with pytest.raises(error, match=words):
        declared(annotation)(a=given)


@pytest.mark.parametrize(
    "annotation",
    [dict, list, bool, np.ndarray, int | str, list[list[int]], list[int | None], tuple[int], "Nil"],
)
def test_an_unsupported_annotation_fails_when_the_class_is_defined(annotation):
    with pytest.raises(TypeError, match=r"Op\.a"):
        declared(annotation)


def test_a_wrong_default_fails_when_the_class_is_defined():
    with pytest.raises(TypeError, match="takes int"):
        declared(int, default="1")


def test_one_attribute_name_twice_fails_when_the_class_is_defined():
    with pytest.raises(TypeError, match="both the attribute 'scale'"):

        @ops.operator
        class Twice:
            scale: float = ops.attr()
            factor: float = ops.attr("scale")


def test_a_dataclass_is_refused_since_its_marks_are_gone():
    with pytest.raises(TypeError, match="remove its @dataclass"):
        ops.operator(dataclasses.make_dataclass("Op", ["a"]))


def test_none_and_other_fields_are_left_out_and_defaults_are_not():
    @ops.operator
    class Op:
        absent: int | None = ops.attr(default=None)
        factor: list[float] = ops.attr("scale", default=[1, 2])
        note: "Unimported" = ""  # noqa: F821

    assert [(a.name, a.value) for a in attributes_of(Op(note="x"))] == [("scale", (1.0, 2.0))]
    assert Op(note="x") != Op(note="y")


def test_a_classs_own_checks_see_the_converted_values():
    @ops.operator
    class Op:
        sizes: ops.Ints = ops.attr()

        def __post_init__(self):
            if self.sizes != [1, 2]:
                raise ValueError("odd sizes")

    Op(sizes=np.array([1, 2]))
    with pytest.raises(ValueError, match="odd sizes"):
        Op(sizes=np.array([1, 3]))


def test_an_operator_is_immutable_even_through_the_array_it_was_given():
    mean = np.ones(2, np.float32)
    op = ops.Scaler(offset=mean)
    mean[0] = 7
    assert op.offset == [1, 1]
    assert not np.asarray(op.offset).flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.offset = None
    with pytest.raises(TypeError):
        ops.Scaler([1.0])


def test_operators_are_equal_when_a_file_would_hold_the_same():
    one = ops.Imputer(imputed_value_floats=[0.1], replaced_value_float=math.nan)
    other = ops.Imputer(imputed_value_floats=np.float32([0.1]), replaced_value_float=np.nan)
    assert one == other == pickle.loads(pickle.dumps(one)) == copy.deepcopy(one)
    assert len({one, other}) == 1
    assert one != dataclasses.replace(one, imputed_value_floats=[0.2])


def test_a_list_acts_like_one_and_prints_briefly():
    values = ops.Scaler(scale=range(1000)).scale
    assert (len(values), values[-1], values[1:3]) == (1000, 999.0, (1, 2))
    assert values != ["a"] * 1000
    assert repr(values).endswith("7.0, ... 992 more]")
