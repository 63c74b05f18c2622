"""What import-linter's contracts in pyproject.toml cannot see."""

import graphlib

import grimp


def test_no_module_is_in_a_circle_even_with_its_own_package():
    graph = grimp.build_graph("teamdetr", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises on a circle, and names it
    assert order.index("teamdetr.errors") < order.index("teamdetr.cli")
