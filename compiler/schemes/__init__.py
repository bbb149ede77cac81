"""Each observation scheme's moment bound."""
