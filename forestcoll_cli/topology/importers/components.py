"""Connected components in a fixed order, so that the same files give the same topology."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

import networkx as nx

Vertex = TypeVar("Vertex", bound=Hashable)


def components(
    vertices: Iterable[Vertex], edges: Iterable[tuple[Vertex, Vertex]]
) -> list[list[Vertex]]:
    """The components, and the members of each, in the order of `vertices`."""
    position = {vertex: number for number, vertex in enumerate(vertices)}
    graph: nx.Graph[Vertex] = nx.Graph()
    graph.add_nodes_from(position)
    graph.add_edges_from(edges)
    return [sorted(each, key=position.__getitem__) for each in nx.connected_components(graph)]
