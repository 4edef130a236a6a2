"""What every rule of one lowering is given."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from obliq._kernels import failure
from obliq.compiler.lowering.assembler import Assembler, Wire
from obliq.compiler.lowering.parameters import Parameter, Parameters
from obliq.compiler.lowering.pools import Pools
from obliq.compiler.lowering.range_checks import RangeChecks
from obliq.ir.graph import Shape
from obliq.plan import Link

if TYPE_CHECKING:
    from obliq.compiler.lowering.oblivious_memory.arrays import ReadOnlyCopy

# The tables of reciprocals and roots reach no higher precision. Only a model that quantises its
# activations asks for more.
MOST_TABLE_BITS = 19


class StateFormat(NamedTuple):
    number: int
    fraction: int
    # Each value is checked against 2**limit as it is stored.
    limit: int


@dataclass
class Context:
    """The settings of a lowering, and the parts that collect its result."""

    # Bits kept below the typical magnitude of a value.
    precision: int
    link: Link = "lan"
    # The tables of smooth functions keep this many bits fewer.
    table_slack: int = 0
    # For tests: each assumed bound becomes a range check, which the simulator then evaluates.
    check_assumptions: bool = False
    # The chance to fail that each lookup may take.
    lookup_risk: float = failure.OF_A_QUERY / 2
    assembler: Assembler = field(default_factory=Assembler)
    parameters: Parameters = field(default_factory=Parameters)
    # The finest fraction that any use in this plan wants of each parameter.
    demands: dict[Parameter, int] = field(default_factory=dict)
    # The formats that all entry points give each state. None for a plan that stands alone.
    states: Mapping[str, StateFormat] | None = None
    # Of this entry point, so many runs in a row share their triples.
    runs: int = 1
    has_new_demands: bool = False
    # The operand of each `argmax`, with its fraction and its width, for the measurement of errors.
    scores: list[tuple[Wire, int, int]] = field(default_factory=list)
    checks: RangeChecks = field(init=False)
    pools: Pools = field(init=False)
    # For each array that is read at secret places, and whether the client knows those.
    copies: dict[tuple[Wire, Shape, bool], ReadOnlyCopy] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.checks = RangeChecks(self.assembler, self.link)
        self.pools = Pools(self.assembler, self.link, self.parameters.precedents, self.runs)

    def fraction_for(self, typical: float) -> int:
        return self.precision - round(math.log2(typical))

    def demand(self, parameter: Parameter, wanted: int) -> int:
        """Return the fraction of a parameter, which is that of its most demanding use so far."""
        known = self.demands.setdefault(parameter, wanted)
        self.has_new_demands |= wanted > known
        self.demands[parameter] = max(wanted, known)
        return self.demands[parameter]
