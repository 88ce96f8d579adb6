"""A recognizer as one ONNX graph. Nothing but `export`, the method and command, uses it.

Each stored type has one small translation, which `translation.translated` finds. The translations
are written in NumPy, on the `symbols` that stand in for arrays.
"""

from cognizance.encoders.extras import needing
from cognizance.files import PathLike, atomic
from cognizance.recognizer.model import Calibrated


def write_graph(model: Calibrated, path: PathLike, tokens: bool) -> None:
    """Write the model's graph, atomically, once it has decided the stored rows as Python does."""
    with needing("export"), atomic(path) as scratch:
        from cognizance.export.trial import tried_graph

        scratch.write_bytes(tried_graph(model, tokens).SerializeToString())


def signature(path: PathLike) -> dict[str, dict[str, str]]:
    """The type and shape of each of a graph's inputs and outputs, and what an input holds."""
    import onnx

    def described(value: onnx.ValueInfoProto) -> str:
        tensor = value.type.tensor_type
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name.replace("object", "text")
        shape = " x ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        return f"{kind}, {shape}" + (f": {value.doc_string}" if value.doc_string else "")

    graph = onnx.load(path, "protobuf").graph
    sides = {"inputs": graph.input, "outputs": graph.output}
    return {side: {each.name: described(each) for each in values} for side, values in sides.items()}
