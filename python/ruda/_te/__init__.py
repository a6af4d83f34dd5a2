"""The Ascend model's compiler: CANN's TE DSL, held to the 310's limits and compiled for the host by Apache TVM."""
