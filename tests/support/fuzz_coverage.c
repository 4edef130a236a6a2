// Turns GCC's coverage calls into the counters that libFuzzer reads, which only Clang emits.
#include <stdint.h>

enum { kBits = 16, kCounters = 1 << kBits };

void __sanitizer_cov_8bit_counters_init(uint8_t* begin, uint8_t* end);
void __sanitizer_cov_pcs_init(const uintptr_t* begin, const uintptr_t* end);

static uint8_t counters[kCounters];
static uintptr_t places[2 * kCounters];  // an address and flags for each counter; never read

__attribute__((constructor)) static void register_counters(void) {
  __sanitizer_cov_8bit_counters_init(counters, counters + kCounters);
  __sanitizer_cov_pcs_init(places, places + 2 * kCounters);
}

// Hidden, so that it wins over libFuzzer's own, which only reports an error.
__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc(void) {
  const uint64_t place = (uintptr_t)__builtin_return_address(0);
  counters[place * 0x9e3779b97f4a7c15 >> (64 - kBits)] = 1;
}
