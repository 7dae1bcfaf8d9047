"""How the command line writes the options and commands that messages name."""

from collections.abc import Mapping

from timlet.support.messages import Spelling
from timlet.support.system import shell_word

# Those whose names are not Python's.
_COMMANDS = {"import_model": "import", "evaluate": "eval"}
_OPTIONS = {"source": "data", "changes": "set", "frozen": "freeze", "modules": "import"}


class CommandLine(Spelling):
    def option(self, keyword: str, value: object) -> str:
        name = _OPTIONS.get(keyword, keyword).replace("_", "-")
        match keyword, value:
            case "which", str(choice):
                return f"--{choice}"
            case "frozen", []:
                return "--unfreeze"
            case _, dict(changes):
                return " ".join(f"--{name} {key}={_word(new)}" for key, new in changes.items())
            case _, False:
                return f"--no-{name}"
        return f"--{name}" if value is ... or value is True else f"--{name} {_word(value)}"

    def command(self, function: str, arguments: tuple[object, ...], options: Mapping[str, object]) -> str:
        words = ["timlet", _COMMANDS.get(function, function), *map(_word, arguments)]
        words += [self.option(keyword, value) for keyword, value in options.items()]
        return f"`{' '.join(words)}`"

    def either(self, python: str, shell: str) -> str:
        return shell


def _word(value: object) -> str:
    return "none" if value is None else shell_word(str(value))
