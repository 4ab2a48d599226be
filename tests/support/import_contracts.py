"""A contract for import-linter about attributes, which no import shows. pyproject.toml uses it."""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output


def _last_name(node):
    """`workspace` for both `workspace` and `self._workspace`."""
    return getattr(node, "id", getattr(node, "attr", "")).lstrip("_")


class AttributesContract(Contract):
    """Of an object named in `allowed`, only those attributes; and of none, those in `forbidden`."""

    source_modules = fields.ListField(fields.StringField())
    allowed = fields.ListField(fields.StringField())
    forbidden = fields.ListField(fields.StringField())

    def check(self, graph, verbose):
        objects = {entry.partition(".")[0] for entry in self.allowed}
        folders = [Path("src", *module.split(".")) for module in self.source_modules]
        found = []
        for path in sorted(file for folder in folders for file in folder.rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Attribute):
                    owner = _last_name(node.value)
                    is_unlisted = owner in objects and f"{owner}.{node.attr}" not in self.allowed
                    if is_unlisted or node.attr in self.forbidden:
                        found.append(f"{path}:{node.lineno}: {ast.unparse(node)}")
        found += [f"{folder} does not exist" for folder in folders if not folder.is_dir()]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check):
        for line in check.metadata["found"]:
            output.print_error(line, bold=False)
        output.print_error("Call an action of cellwright.core.actions instead.")
