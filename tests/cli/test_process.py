"""What holds for every command: its help, its standard output, and signals."""

import io
import os
import signal
import subprocess
import sys

import pytest
import typer

from teamdetr.cli import app, main
from teamdetr.detection.models import catalogue
from tests.detection import quick


@pytest.mark.parametrize("words", [(), ("data",), ("translate",)])
def test_help_gives_each_commands_whole_summary(run_cli, words):
    group = typer.main.get_command(app)
    for word in words:
        group = group.commands[word]
    text = " ".join(run_cli(*words, "--help")[1].split())
    for name, command in group.commands.items():
        summary = " ".join(command.help.split("\n\n")[0].split()).split(". ")[0]
        assert f"{name} {summary}" in text.replace("- ", "-")


def test_help_puts_every_command_under_a_heading_and_the_attention_models_last(run_cli):
    text = run_cli("--help")[1]
    assert "Other commands" not in text
    assert text.index("  publish ") < text.index("The attention models") < text.index("  translate ")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("fault", ["No space left", "Broken pipe"])
def test_an_output_that_cannot_be_written_is_one_message(fault):
    reading, pipe = os.pipe()
    os.close(reading)
    with open(pipe, "w") as closed, open("/dev/full", "w") as full:  # noqa: PTH123
        output = closed if fault == "Broken pipe" else full
        command = [sys.executable, "-m", "teamdetr", "--version"]
        ended = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 1 and fault in ended.stderr and len(ended.stderr.splitlines()) == 1


@pytest.fixture
def one_model(monkeypatch):
    entry = catalogue.Entry(name="猫", parameters=1, gflops=1, image_size=(1, 1), paper_gflops=None)
    monkeypatch.setattr(catalogue, "catalogue", lambda: [entry])


@pytest.mark.parametrize("command", ["models", "data check"])
def test_output_that_windows_redirects_under_cp1252_is_whole(tmp_path, monkeypatch, one_model, command):
    arguments = command.split()
    if command == "data check":
        arguments.append(str(quick.scenes(tmp_path / "猫")))
    monkeypatch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert not stop.value.code and "猫" in redirected.buffer.getvalue().decode()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_unwinds_a_command_and_sets_its_status(run_cli, monkeypatch, number, status):
    def work():
        try:
            signal.raise_signal(number)
        finally:
            print("tidied")

    monkeypatch.setattr(catalogue, "catalogue", work)
    before = signal.getsignal(number)
    assert run_cli("models")[:2] == (status, "tidied\n")
    assert signal.getsignal(number) == before
