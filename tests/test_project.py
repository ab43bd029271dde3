import ast
import os
import re
import subprocess
import sys

import pytest
from support import ROOT

LAYERS = [
    {"cli", "__main__"},
    {"__init__"},
    {"viewer"},
    {"api"},
    {"workflows"},
    {"pipelines"},
    {"reports"},
    {"methods"},
    {"filters", "metrics", "simulations", "tracking"},
    {"networks"},
    {"ops"},
    {"runtime"},
    {"io"},
    {"kernels"},
    {"catalogue", "docstrings", "cost", "errors", "geometry", "log", "options", "version", "wording"},
]


def test_imports_point_one_way():
    depth = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "bigseg").rglob("*.py"):
        own = path.relative_to(ROOT / "bigseg").parts[0].removesuffix(".py")
        imported = (node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        for module in (name for name in imported if name.startswith("bigseg.")):
            assert depth[module.split(".")[1]] >= depth[own], f"{path.name} imports {module}"


def runnable_blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


# These pages go on from the files that the tutorial has made. The example of extending.md is a package.
AFTER_THE_TUTORIAL = ["tutorial.md", "python.md", "progress.md"]
ON_THEIR_OWN = sorted({page.name for page in ROOT.glob("docs/*.md")} - {*AFTER_THE_TUTORIAL, "extending.md"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "pages", [AFTER_THE_TUTORIAL, *([page] for page in ON_THEIR_OWN if runnable_blocks(page))], ids=" ".join
)
def test_the_manuals_commands_and_snippets_run(pages):
    if "learned.md" in pages:
        pytest.importorskip("torch")
    for language, code in (block for page in pages for block in runnable_blocks(page)):
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code]
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
        assert result.returncode == 0, code + result.stderr


def test_the_manuals_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
