"""The messages that spread a model over several devices. Fields have their proto names."""

from __future__ import annotations

from .proto.message import Message
from .proto.message_fields import Many
from .proto.scalar_fields import Integer, Numbers, Text, Texts


class DeviceConfiguration(Message):
    """A named set of devices."""

    __slots__ = ()
    name = Text(1).doc("What nodes give as their `configuration_id`.")
    num_devices = Integer(2, int, 32).doc("How many devices there are.")
    device = Texts(3).doc("The name of each device, if given.")


class SimpleShardedDim(Message):
    """A dim of a given size or symbol, cut into `num_shards`."""

    __slots__ = ()
    dim_value = Integer(1, int).doc("The size, if it is fixed.")
    dim_param = Text(2).doc("The symbol, if the size is not fixed.")
    num_shards = Integer(3, int).doc("How many parts the dim is cut into.")


class ShardedDim(Message):
    """How one axis is cut."""

    __slots__ = ()
    axis = Integer(1, int).doc("The axis that is cut.")
    simple_sharding = Many[SimpleShardedDim](2, "SimpleShardedDim").doc(
        "How it is cut; several entries if it fuses several axes."
    )


class IntIntListEntry(Message):
    """A group of devices, `value`, that goes by the index `key`."""

    __slots__ = ()
    key = Integer(1, int).doc("The index that stands for the group.")
    value = Numbers[int](2, "q").doc("The devices in the group.")


class ShardingSpec(Message):
    """How one input or output of a node is spread over devices."""

    __slots__ = ()
    tensor_name = Text(1).doc("The input or output of the node.")
    device = Numbers[int](2, "q").doc("The device, or group of devices, for each shard.")
    index_to_device_group_map = Many[IntIntListEntry](3, "IntIntListEntry").doc(
        "The groups that `device` refers to."
    )
    sharded_dim = Many[ShardedDim](4, "ShardedDim").doc("How each axis is cut.")


class NodeDeviceConfiguration(Message):
    """A node's part in one of the model's device configurations."""

    __slots__ = ()
    configuration_id = Text(1).doc("The name of a configuration of the model.")
    sharding_spec = Many[ShardingSpec](2, "ShardingSpec").doc(
        "How its inputs and outputs are spread."
    )
    pipeline_stage = Integer(3, int, 32).doc("Its stage in a pipeline.")
