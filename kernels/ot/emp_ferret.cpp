#include "ot/emp_ferret.h"

#include "ot/ferret.h"

namespace obliq::ot {

#ifdef OBLIQ_EMP

bool has_emp() { return __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul"); }

size_t emp_unit() { return OBLIQ_EMP == 0 ? 1 : Ferret::kUnit; }

// The two releases send different messages, so the parties first compare theirs.
std::unique_ptr<CotSource> emp_ferret(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots) {
  if ((seeds.delta[0] & 1) == 0) throw std::logic_error("emp-ot needs an odd delta");
  *flight.append(1) = OBLIQ_EMP;
  flight.expect_bytes(1);
  flight.exchange();
  if (*flight.next(1) != OBLIQ_EMP) {
    throw LinkError("the peer was built with another major release of emp-ot");
  }
  return emp_source(flight, seeds, base, ots);
}

transport::Traffic emp_traffic(Counts ots) {
  const transport::Traffic own = emp_source_traffic(ots);
  return {own.bytes + 2, own.rounds + 1};
}

#else

bool has_emp() { return false; }

size_t emp_unit() { return Ferret::kUnit; }

std::unique_ptr<CotSource> emp_ferret(transport::Flight& /*flight*/, const Seeds& /*seeds*/,
                                      SoftSpoken& /*base*/, Counts /*ots*/) {
  throw PlanError("this build of obliq has no emp-ot");
}

transport::Traffic emp_traffic(Counts /*ots*/) {
  throw PlanError("this build of obliq has no emp-ot");
}

#endif

}  // namespace obliq::ot
