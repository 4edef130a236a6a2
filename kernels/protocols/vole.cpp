#include "protocols/vole.h"

namespace obliq {

Factories vole_instructions() { return {}; }

}  // namespace obliq
