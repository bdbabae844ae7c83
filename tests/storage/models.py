"""Models and archives for the tests of what is opened from elsewhere."""

import io
import tarfile
import zipfile

import numpy as np

import lazyonnx as lx


class Layers:
    """A chain of MatMul and Add, as `inline.onnx` and as `outer.onnx` with `outer.onnx.data`."""

    def __init__(self, folder, count=12, width=256):
        random = np.random.default_rng(0)
        self.folder, self.arrays, nodes, x = folder, {}, [], "x"
        for layer in range(count):
            self.arrays[f"b{layer}"] = random.random(width, np.float32)
            self.arrays[f"w{layer}"] = random.random((width, width), np.float32) / width
            nodes.append(lx.Node("MatMul", [x, f"w{layer}"], [f"m{layer}"]))
            nodes.append(lx.Node("Add", [f"m{layer}", f"b{layer}"], [x := f"h{layer}"]))
        kind = lx.TensorType(lx.DataType.FLOAT, ["N", width])
        graph = lx.Graph(
            nodes=nodes,
            name="layers",
            inputs=[lx.ValueInfo("x", kind)],
            outputs=[lx.ValueInfo(x, kind)],
            initializers=[lx.Tensor.from_array(a, name) for name, a in self.arrays.items()],
        )
        model = lx.Model(graph, opsets={"": 21})
        lx.save(model, folder / "inline.onnx", align=False)
        lx.save(model, folder / "outer.onnx", weights="external")
        self.bytes = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}

    def under(self, prefix):
        return {prefix + name: data for name, data in self.bytes.items()}

    def are_in(self, model):
        found = model.graph.initializers
        return list(found) == list(self.arrays) and all(
            np.array_equal(found[name].numpy(), array) for name, array in self.arrays.items()
        )


def pointing_at(location):
    where = {"external_data": {"location": location}, "data_location": 1}
    tensor = lx.Tensor("w", lx.DataType.UINT8, [4], **where)
    return lx.encode_model(lx.Model(lx.Graph(initializers=[tensor]), opsets={"": 21}))


def pack(kind, members):
    file = io.BytesIO()
    if "zip" in kind:
        method = zipfile.ZIP_STORED if kind == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(file, "w", method, compresslevel=0) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        level = {"compresslevel": 0} if kind == "tar:gz" else {}
        with tarfile.open(fileobj=file, mode="w" + kind[3:], **level) as archive:
            for name, data in members.items():
                entry = tarfile.TarInfo("./" + name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()
