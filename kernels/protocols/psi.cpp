#include "protocols/psi.h"

namespace obliq {

Factories psi_instructions() { return {}; }

}  // namespace obliq
