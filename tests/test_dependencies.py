"""What the package imports is declared, and does not just come along with something else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FOR_DEVELOPERS = {"test", "lint", "benchmark"}


def imported_modules():
    for file in (ROOT / "geobatch").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names=names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module=module, level=0):
                    yield module
                case ast.Call(func=ast.Name(id="import_extra"), args=[ast.Constant(value=module)]):
                    yield module


def test_every_imported_package_is_a_dependency_or_in_an_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    lines = [line for extra in extras.keys() - FOR_DEVELOPERS for line in extras[extra]]
    declared = {canonicalize_name(Requirement(x).name) for x in project["dependencies"] + lines}
    packages = {module.partition(".")[0] for module in imported_modules()}
    packages -= {"geobatch", *sys.stdlib_module_names}
    assert {"numpy", "rasterio"} <= packages
    providers = packages_distributions()
    undeclared = {
        package
        for package in packages
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [package])))
    }
    assert not undeclared
