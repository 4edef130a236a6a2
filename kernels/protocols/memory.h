// Oblivious memory.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories memory_instructions();

}  // namespace obliq
