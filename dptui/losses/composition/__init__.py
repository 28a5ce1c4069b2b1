"""Upper bounds on the ε of a loss tree: closed forms, Rényi DP and numerical PLD composition."""
