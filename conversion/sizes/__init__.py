"""Which sizes a graph accepts: conditions on its free axes, sizes that break them, and the nodes that enforce them."""
