"""The commands, grouped by job as the help lists them."""

from __future__ import annotations

# For each command: what it does, and the arguments of the example that ends its help.
GROUPS = {
    "look inside a model": {
        "inspect": ("summarise a model on one screen", "model.onnx"),
        "tree": ("show parameters, bytes and multiply-adds by module", "model.onnx --set-dim N=8"),
        "nodes": ("list a model's nodes", "model.onnx --op MatMul --shapes"),
        "tensors": ("list a model's tensors", "model.onnx --name '*.bias' --stats"),
        "draw": ("print a graph as DOT or Mermaid", "model.onnx --modules | dot -Tsvg > model.svg"),
    },
    "check a model": {
        "validate": ("check a model against the ONNX specification", "model.onnx --shapes"),
        "diff": (
            "show what differs between two models, or between their outputs",
            "model.onnx tuned.onnx --atol 1e-6",
        ),
    },
    "move or shrink weights": {
        "extract": (
            "copy tensors to .npy, .npz, .safetensors or .pb",
            "model.onnx --state-dict -o model.safetensors",
        ),
        "repack": (
            "inline, externalise, shard or align a model's weights",
            "model.onnx -o sharded.onnx --shard-size 2GB",
        ),
        "shrink": (
            "make a model's weights int8, int4, float16 or float32",
            "model.onnx -o small.onnx --to int8 --exclude 'head*'",
        ),
        "skeleton": ("write a small model that points into a large one", "model.onnx -o view.onnx"),
    },
    "change a graph": {
        "edit": (
            "change metadata, names, shapes, weights, inputs or outputs",
            "model.onnx -o static.onnx --set-dim N=1 --fold",
        ),
        "cut": (
            "take out the sub-model between named values",
            "model.onnx -o head.onnx --inputs activated",
        ),
        "split": (
            "cut a model into two stages that run in turn",
            "model.onnx --after relu -o first.onnx second.onnx",
        ),
        "merge": (
            "join two models, with outputs of one fed to the other",
            "first.onnx second.onnx -o whole.onnx --connect activated=activated",
        ),
    },
    "prepare text for ByT5": {
        "tokenize": (
            "turn text, JSON Lines or CSV into ByT5 token files",
            "corpus.jsonl -o train.npy --field content --holdout 0.01",
        ),
        "detokenize": ("print the documents of a token file", "train.npy --range 100:110"),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}


def overview() -> str:
    """The end of `lazyonnx --help`."""
    lines = []
    for job, group in GROUPS.items():
        lines += [
            f"{job}:",
            *(f"  {name:<12}{summary}" for name, (summary, _) in group.items()),
            "",
        ]
    return "\n".join([*lines, "`lazyonnx COMMAND --help` has a command's flags and an example."])


def example(name: str) -> str:
    """The end of a command's help."""
    return f"example:\n  lazyonnx {name} {COMMANDS[name][1]}"
