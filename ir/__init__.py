"""The IR: graphs of real-valued tensors, their constructors and their meaning."""
