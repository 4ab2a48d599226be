"""What keeps the tree readable, beyond the import contracts in pyproject.toml."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
SOURCE = sorted((REPOSITORY / "src").rglob("*.py"))
PUBLIC_CLASSES = [
    (path.relative_to(REPOSITORY), node)
    for path in SOURCE
    for node in ast.parse(path.read_bytes()).body
    if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
]


def test_no_folder_has_more_than_25_modules():
    sizes = Counter(path.parent for path in [*SOURCE, *(REPOSITORY / "tests").rglob("*.py")])
    assert {folder: size for folder, size in sizes.items() if size > 25} == {}


def test_each_public_class_says_what_it_is():
    assert len(PUBLIC_CLASSES) > 100
    lacking = [(path, node.name) for path, node in PUBLIC_CLASSES if not ast.get_docstring(node)]
    # The docstring of a tool's arguments would be sent to the model.
    assert [name for path, name in lacking if not path.match("mcp/tools/*")] == ["Arguments"]


def test_no_two_public_classes_share_a_name():
    places = defaultdict(list)
    for path, node in PUBLIC_CLASSES:
        places[node.name].append(str(path))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_the_paths_in_the_contributors_pages_exist():
    pages = [REPOSITORY / f"docs/contributing/{name}.md" for name in ("architecture", "glossary")]
    text = "".join(page.read_text() for page in pages)
    paths = set(re.findall(r"`([\w/]+\.py|\w+/[\w/]+/)`", text)) - {"src/cellwright/"}
    assert len(paths) > 40
    assert {path for path in paths if not (REPOSITORY / "src/cellwright" / path).exists()} == set()
