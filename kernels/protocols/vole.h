// Products from vector OLE.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories vole_instructions();

}  // namespace obliq
