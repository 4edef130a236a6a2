#include "protocols/shared_fable.h"

namespace obliq {

Factories shared_fable_instructions() { return {}; }

}  // namespace obliq
