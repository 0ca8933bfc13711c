"""Model families: how a clip and a text become the conditions of a flow network."""
