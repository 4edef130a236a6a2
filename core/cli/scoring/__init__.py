"""The parts of `obliq score`: its input, its workers and its output."""
