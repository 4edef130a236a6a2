// Products of matrices, on triples from RLWE. A term whose share is known to be 0 costs nothing.
//
// linear    [batch, rows, inner] times the server's `weight` [batch, inner, columns], of 16 bits
//           or of `weight_bits`. Uses a matrix VOLE; 1 round.
// matmul    The same for two shared matrices. Uses a Beaver triple; 1 round.
// squares   The sum of squares of each row of length `inner`. Uses half a Beaver triple, since
//           its two cross terms are equal; 1 round.
// pool      Makes the triples of many such products in one TripleStock, modulo `bits` bits, with
//           that `tile`. Each member has three `shapes`: batch, inner and columns. With `weights`
//           they are the server's, and may be convolutions by `shifts`. With `squares` each is a
//           batch of rows. It has no operands, and no online cost. With `runs` it is made once for
//           a block of so many runs, which share its `rows` out. With `cached` its right factors
//           are the rows of states.
// pooled    One product of `rows` rows with that `member` of that `pool`, counted from 0.
//           Without slots it is as the three above. With slots the shares visit a prime:
//           - by Scaling, in 1 round. Each entry of an operand, and of the result, may then be off
//             by 1. Two shared operands must have the pool's ring, and their product must fit it;
//             it may also shrink by 2^-20 of itself.
//           - exactly, if it has the `bits` of each operand, in 3 rounds. The product must be below
//             a quarter of the prime, and its ring may be any.
//           In a cached pool it is the CachedFactor of protocols/state.h, on that `state`. Its
//           second operand is then the result of this run's `append`.
// Reveals: nothing beyond those correlations' masked values.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories matrix_product_instructions();

}  // namespace obliq
