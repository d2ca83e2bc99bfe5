"""A heap of nodes, ordered by a key. Unlike `heapq`, it makes no Python object for a node."""

from array import array


class NodeHeap:
    """Append the nodes, arrange them, and then take the least. Ties go to the lowest node."""

    def __init__(self, nodes: int) -> None:
        self._keys, self._nodes = array("q", [0]) * nodes, array("q", [0]) * nodes
        self.size = 0

    def append(self, key: int, node: int) -> None:
        self._keys[self.size], self._nodes[self.size] = key, node
        self.size += 1

    def arrange(self) -> None:
        for place in range((self.size >> 1) - 1, -1, -1):
            self._sink(place, self._keys[place], self._nodes[place])

    def least_key(self) -> int:
        return self._keys[0]

    def least_node(self) -> int:
        return self._nodes[0]

    def rekey(self, key: int) -> None:
        """Give the least node another key."""
        self._sink(0, key, self._nodes[0])

    def pop(self) -> None:
        self.size -= 1
        self._sink(0, self._keys[self.size], self._nodes[self.size])

    def _sink(self, place: int, key: int, node: int) -> None:
        while (child := 2 * place + 1) < self.size:
            other = child + 1
            if other < self.size:
                child += self._goes_before(other, self._keys[child], self._nodes[child])
            if not self._goes_before(child, key, node):
                break
            self._keys[place], self._nodes[place] = self._keys[child], self._nodes[child]
            place = child
        self._keys[place], self._nodes[place] = key, node

    def _goes_before(self, place: int, key: int, node: int) -> bool:
        return self._keys[place] < key or (self._keys[place] == key and self._nodes[place] < node)
