"""The public surface, which later releases must keep, and the direction of imports."""

import ast
import importlib.util
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import lazyonnx as lx
from lazyonnx.cli.main import COMMANDS
from lazyonnx.ir.proto.message import KINDS

PUBLIC = {
    "lazyonnx": """
        Attribute AttributeType DataType Dimension ExternalDataError FormatError Function Graph
        GraphBuilder LazyOnnxError MapType Model ModelWriter Node OpaqueType OptionalType Problem
        SaveError SequenceType SparseTensor SparseTensorType Statistics Summary Tensor
        TensorAnnotation TensorType TrainingInfo Type ValidationError ValueInfo decode_model
        encode_model export_model extract import_model open open_tensor save save_tensor
        save_together state_dict statistics summarize validate
    """,
    "lazyonnx.ops": """
        ArrayFeatureExtractor Binarizer Cast CastMap CategoryMapper Concat Constant
        DictVectorizer FeatureVectorizer Floats Gather Identity If ImportedModel Imputer Ints
        LabelEncoder LinearClassifier LinearRegressor Loop Normalizer OneHotEncoder Raw Reshape
        STANDARD SVMClassifier SVMRegressor Scaler Scan Strings TensorLike TreeEnsemble
        TreeEnsembleClassifier TreeEnsembleRegressor Typed Visitor ZipMap attr import_model
        operator
    """,
    "lazyonnx.edit": """
        Difference EditError add_outputs cut dedupe diff diff_outputs draw fold freeze_inputs
        hide_weight_inputs infer_shapes inline_functions load_checkpoint make_batch_dynamic
        map_tensors merge open_npy open_safetensors prune remove_outputs rename replace_uses rewrite
        set_dims set_input_shapes set_ir_version set_metadata set_opset set_tensors shrink simplify
        skeleton sort split unique_node_names
    """,
    "lazyonnx.byt5": """
        BYTE_OFFSET CorpusError CorpusSummary Documents EOS_ID PAD_ID UNK_ID corrupt_spans
        decode decode_stream encode encode_batch encode_stream open_tokens pad tokenize_corpus
        tokenize_texts windows
    """,
}
FLAGS = {
    "inspect": "--data-dir --json",
    "nodes": "--data-dir --json --module --name --op --reads --shapes --writes",
    "tensors": "--data-dir --duplicates --json --name --stats --values",
    "tree": "--data-dir --depth --json --set-dim",
    "extract": "--all --data-dir --output --state-dict",
    "validate": "--data-dir --json --shapes",
    "diff": "--atol --data-dir-a --data-dir-b --inputs --json --no-values --rtol --run",
    "repack": "--data-dir --data-name --output --shard-size --weights",
    "edit": """
        --add-output --base --cast --checkpoint --data-dir --data-name --dedupe --dynamic-batch
        --fold --force --freeze-input --hide-weight-inputs --infer-shapes --inline-functions
        --ir-version --opset --output --prune --remove-metadata --remove-output --rename --set-dim
        --set-metadata --set-shape --set-tensor --set-tensors --shard-size --simplify --sort
        --unique-node-names --weights
    """,
    "cut": """
        --data-dir --data-name --force --inputs --output --outputs --shard-size --type --weights
    """,
    "split": "--after --data-dir --data-name --force --output --shard-size --type --weights",
    "merge": """
        --connect --data-dir-a --data-dir-b --data-name --force --keep-output --output
        --shard-size --weights
    """,
    "shrink": """--block-size --data-dir --data-name --exclude --jobs --json --output --shard-size
        --to --weights --weights-only""",
    "skeleton": "--data-dir --output",
    "draw": "--around --data-dir --depth --format --max-nodes --module --modules",
    "tokenize": """
        --dtype --encoding --errors --field --format --holdout --include --jobs --json --no-header
        --output --shard-size --skip-empty --split --target-field
    """,
    "detokenize": "--json --range",
}
# `Graph.producer` and its like are methods of a message, and are answered by the graph layer.
# `Node.replace` asks the operator's schema which attributes are floats.
UPWARD = {("lazyonnx.ir.graph", "graph"), ("lazyonnx.ir.node", "schema")}
LAYERS = """
    errors progress ints wire storage ir graph schema infer report ops validation write formats
    compare draw editor passes run pytorch byt5 edit cli
"""
ROOT = Path(lx.__file__).parent


def imports_of(path):
    """The absolute name of each thing that a file imports, at any depth of the file."""
    package = ".".join(path.relative_to(ROOT.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_these(name):
    assert sorted(importlib.import_module(name).__all__) == PUBLIC[name].split()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_are_these(cli, command):
    flags = re.findall(
        r"^  (?:-\w(?: \w+)*, )?(--[\w-]+)", cli(command, "--help").out, re.MULTILINE
    )
    assert sorted(set(flags) - {"--help"}) == FLAGS[command].split()


def test_no_other_package_touches_a_private_member_of_a_message():
    private = {name for kind in KINDS.values() for name in dir(kind) if re.match("_[a-z]", name)}
    touched = [
        f"{path.name}:{node.lineno} {node.attr}"
        for path in ROOT.rglob("*.py")
        if ROOT / "ir" not in path.parents
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and not (isinstance(node.value, ast.Name) and node.value.id in ("self", "cls"))
    ]
    assert "_source" in private and touched == []


def test_no_message_outside_the_command_spells_a_flag():
    spelled = [
        f"{path.name}:{node.lineno}"
        for path in ROOT.rglob("*.py")
        if ROOT / "cli" not in path.parents
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and re.search(r"(?<![\w-])(--[a-z]|-o\b)", node.value)
    ]
    assert spelled == []


def test_imports_point_downward():
    layers, upward = LAYERS.split(), set()
    for path in ROOT.glob("*/**/*.py"):
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        for name in imports_of(path):
            package, layer, *_ = *name.split("."), None
            if package != "lazyonnx" or layer == "__version__":
                continue
            if layers.index(layer) > layers.index(parts[1]):
                upward.add((".".join(parts), layer))
    assert upward == UPWARD


def test_imports_reach_only_numpy_and_the_standard_library():
    packages = {name.split(".")[0] for path in ROOT.rglob("*.py") for name in imports_of(path)}
    assert packages - sys.stdlib_module_names == {"lazyonnx", "numpy"}


def test_importing_leaves_out_what_opening_a_local_model_does_not_need():
    code = "import sys, lazyonnx; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    later = "graph ir.bulk ir.display ir.ir_version ir.type_strings report storage.addresses"
    later += " storage.output storage.paths storage.remote"
    assert "lazyonnx.ir.open" in loaded
    assert not loaded & {"numpy", "numbers", *(f"lazyonnx.{name}" for name in later.split())}


def test_the_annotations_of_open_can_be_resolved():
    assert typing.get_type_hints(lx.open)["return"] is lx.Model
