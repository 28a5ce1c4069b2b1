"""The import graph, including `lazy` imports, which would hide a cycle at run time."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_cycle():
    graph = grimp.build_graph("dptui", cache_dir=None)
    imports = {x: graph.find_modules_directly_imported_by(x) - {x} for x in graph.modules}
    assert "dptui.api" in imports["dptui"]  # a lazy import
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
