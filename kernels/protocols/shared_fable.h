// FABLE on shared ids.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories shared_fable_instructions();

}  // namespace obliq
