"""Convert structures to and from the objects of pgmpy, networkx and pyAgrum."""
