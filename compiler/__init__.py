"""The IR, its passes, and its lowering to a plan."""
