"""CANN's TE DSL, held to the 310's limits unless they are lifted, and the Ascend model's compiler for it."""
