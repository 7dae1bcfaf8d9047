import pytest

from timlet.cli import main


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a line, or a list of words, in a terminal of 80 columns, and gives what it printed."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(line, status=0):
        capsys.readouterr()
        returned = main(line.split() if isinstance(line, str) else list(map(str, line)))
        printed = capsys.readouterr()
        assert returned == status, printed
        return printed

    return run
