"""The sets of `obliq psi`: their keys and rows, their encoding, their plans and their answers."""
