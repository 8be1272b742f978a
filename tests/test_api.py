import ast
import inspect
from importlib import import_module

import ki67dask


def test_the_names_that_a_type_checker_sees_are_those_that_a_program_gets():
    imported = {
        name.name: getattr(import_module(node.module), name.name)
        for node in ast.walk(ast.parse(inspect.getsource(ki67dask)))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ki67dask.")
        for name in node.names
    }
    assert {name: getattr(ki67dask, name) for name in ki67dask.__all__} == imported
