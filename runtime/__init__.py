"""Sessions, the server, bundles and the simulator."""
