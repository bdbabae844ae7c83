"""The messages that spread a model over several devices. Fields have their proto names."""

from __future__ import annotations

from .fields import Integer, Numbers, Text, Texts
from .holders import Many
from .message import Message


class DeviceConfiguration(Message):
    """A named set of devices."""

    __slots__ = ()
    name = Text(1)
    num_devices = Integer(2, int, 32)
    device = Texts(3)


class SimpleShardedDim(Message):
    """A dim of a given size or symbol, cut into `num_shards`."""

    __slots__ = ()
    dim_value = Integer(1, int)
    dim_param = Text(2)
    num_shards = Integer(3, int)


class ShardedDim(Message):
    """How one axis is cut."""

    __slots__ = ()
    axis = Integer(1, int)
    simple_sharding = Many[SimpleShardedDim](2, "SimpleShardedDim")


class IntIntListEntry(Message):
    """A group of devices, `value`, that goes by the index `key`."""

    __slots__ = ()
    key = Integer(1, int)
    value = Numbers[int](2, "q")


class ShardingSpec(Message):
    """How one input or output of a node is spread over devices."""

    __slots__ = ()
    tensor_name = Text(1)
    device = Numbers[int](2, "q")
    index_to_device_group_map = Many[IntIntListEntry](3, "IntIntListEntry")
    sharded_dim = Many[ShardedDim](4, "ShardedDim")


class NodeDeviceConfiguration(Message):
    """A node's part in one of the model's device configurations."""

    __slots__ = ()
    configuration_id = Text(1)
    sharding_spec = Many[ShardingSpec](2, "ShardingSpec")
    pipeline_stage = Integer(3, int, 32)
