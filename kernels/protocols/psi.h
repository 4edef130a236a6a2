// Lookups by key.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories psi_instructions();

}  // namespace obliq
