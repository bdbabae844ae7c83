"""What holds for graphs as graphs: their bodies, scopes and uses, the index, and rewriting."""
