"""The layout of our ONNX files. The trunk's weights come first, so that they lie alike in every version of a model.

A new version therefore copies them as bytes, and an earlier one can refer to them there as external data.
Protocol buffers that follow one another read as one, which makes the file an ordinary model to every reader.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from da_keras import files

TRUNK = "trunk/"
_TABLE = "da_keras.trunk"
_OPENING = onnx.ModelProto(ir_version=8, producer_name="da_keras").SerializeToString()
_LENGTH_BYTES = 5
_START = len(_OPENING) + 1 + _LENGTH_BYTES
# Shapes and axes must stay inside a model, where shape inference can read them.
_SMALL_BYTES = 1024
_CHUNK = 2**24


def _header(length: int) -> bytes:
    """The opening, and the length of field 7, the graph, in a fixed number of bytes."""
    digits = [length >> 7 * i & 127 | 128 * (i + 1 < _LENGTH_BYTES) for i in range(_LENGTH_BYTES)]
    return _OPENING + bytes([7 << 3 | 2, *digits])


def _read(path: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """All but the trunk's weights, and the table of those."""
    with path.open("rb") as file:
        end = _START + sum((digit & 127) << 7 * i for i, digit in enumerate(file.read(_START)[-_LENGTH_BYTES:]))
        file.seek(end)
        model = onnx.ModelProto.FromString(_OPENING + file.read())
        table = json.loads(next(entry.value for entry in model.metadata_props if entry.key == _TABLE))
        file.seek(table["end"])
        model.graph.ParseFromString(file.read(end - table["end"]))
    return model, table


def trunk_of(path: Path) -> onnx.ModelProto:
    """The trunk in a file that `save` wrote, without the weights that `save` can copy from there."""
    model = _read(path)[0]
    for parts in (model.graph.node, model.graph.initializer):
        for i in reversed(range(len(parts))):
            if not parts[i].name.startswith(TRUNK):
                del parts[i]
    del model.graph.output[:], model.metadata_props[:]
    return model


def _new_weights(graph: onnx.GraphProto, table: dict[str, Any]) -> Iterator[bytes]:
    """Takes them out of the graph one by one, and fills in their table."""
    content, end, tensors = hashlib.sha256(), _START, []
    for i in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[i]
        if tensor.name.startswith(TRUNK) and len(data := tensor.raw_data) > _SMALL_BYTES:
            about = {"name": tensor.name, "dims": list(tensor.dims), "data_type": tensor.data_type}
            # Fields are written in the order of their numbers, and that of the data is the highest of these.
            piece = onnx.GraphProto(initializer=[onnx.TensorProto(**about, raw_data=data)]).SerializeToString()
            content.update(piece)
            end += len(piece)
            tensors.append({**about, "offset": end - len(data), "length": len(data)})
            del graph.initializer[i]
            yield piece
    table.update(end=end, tensors=tensors, location=f"trunk.{content.hexdigest()[:16]}.data")


def _kept_weights(path: Path, table: dict[str, Any]) -> Iterator[bytes]:
    table.update(_read(path)[1])
    with path.open("rb") as file:
        file.seek(_START)
        yield from iter(lambda: file.read(min(_CHUNK, table["end"] - file.tell())), b"")


def save(model: onnx.ModelProto, path: Path, kept: Path | None = None) -> None:
    """Writes a whole model, and takes the trunk's weights out of it. With `kept`, its trunk is `trunk_of(kept)`."""
    table: dict[str, Any] = {}
    with path.open("wb") as file:
        file.seek(_START)
        file.writelines(_kept_weights(kept, table) if kept else _new_weights(model.graph, table))
        file.write(model.graph.SerializeToString())
        length = file.tell() - _START
        rest = onnx.ModelProto(opset_import=model.opset_import, metadata_props=model.metadata_props)
        rest.metadata_props.add(key=_TABLE, value=json.dumps(table))
        file.write(rest.SerializeToString())
        file.seek(0)
        file.write(_header(length))


def share_trunk(current: Path, earlier: Path | None) -> None:
    """Makes `earlier`, and the versions before it, refer to the trunk in `current` under a second name for that."""
    data = current.with_name(_read(current)[1]["location"])
    if earlier or data.exists():
        with files.atomic(data) as temporary:
            files.link(current, temporary)
    if earlier:
        model, table = _read(earlier)
        for about in table["tensors"]:
            where = {"location": table["location"], "offset": about.pop("offset"), "length": about.pop("length")}
            tensor = model.graph.initializer.add(**about, data_location=onnx.TensorProto.EXTERNAL)
            for key, value in where.items():
                tensor.external_data.add(key=key, value=str(value))
        with files.atomic(earlier) as temporary:
            temporary.write_bytes(model.SerializeToString())
