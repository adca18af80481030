"""Structures as other libraries hold them: pgmpy, networkx and pyAgrum."""
