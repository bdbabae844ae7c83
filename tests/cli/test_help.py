import shlex
import shutil
from pathlib import Path

from lazyonnx.cli.commands import COMMANDS, GROUPS

TINY = Path(__file__).parents[2] / "docs" / "examples" / "tiny.onnx"


def test_the_help_lists_every_command_under_its_job(cli):
    sections = {part.split(":")[0]: part for part in cli("--help").out.split("\n\n")}
    for job, group in GROUPS.items():
        assert [line.split()[0] for line in sections[job].splitlines()[1:]] == list(group)


def test_the_help_of_each_command_ends_with_an_example_that_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model.onnx", "tuned.onnx"):
        shutil.copy(TINY, name)
    Path("corpus.jsonl").write_text('{"content": "text"}\n')
    for command in COMMANDS:
        words = shlex.split(cli(command, "--help").out.splitlines()[-1].partition("|")[0])
        assert words[:2] == ["lazyonnx", command]
        assert cli(*words[1:]).status == 0, command
