"""How --help lists the commands: under headings, each with its whole summary."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Prepare data": ("label", "review", "data"),
    "Train a detector": ("demo", "train", "models", "import"),
    "Measure it": ("eval", "report", "runs", "ablate"),
    "Use it": ("predict", "track", "serve", "export", "publish"),
    "Check this computer": ("doctor",),
    "The attention models that DETR descends from": ("translate", "caption", "points"),
}
_WHOLE = 1000  # characters; by default a summary is cut to fit on one line


class WholeSummaries(TyperGroup):
    def sections(self) -> dict[str, list[str]]:
        return {"Commands": list(self.commands)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in self.sections().items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(_WHOLE)) for name in names]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


class InSections(WholeSummaries):
    def sections(self) -> dict[str, list[str]]:
        listed = {heading: [n for n in names if n in self.commands] for heading, names in SECTIONS.items()}
        placed = {name for names in SECTIONS.values() for name in names}
        return listed | {"Other commands": [name for name in self.commands if name not in placed]}
