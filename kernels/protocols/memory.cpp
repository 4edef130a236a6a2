#include "protocols/memory.h"

namespace obliq {

Factories memory_instructions() { return {}; }

}  // namespace obliq
