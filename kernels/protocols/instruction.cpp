#include "protocols/instruction.h"

namespace obliq {

void require(bool condition, const char* problem) {
  if (!condition) throw PlanError(problem);
}

size_t bounded_product(std::initializer_list<size_t> factors) {
  size_t product = 1;
  for (const size_t factor : factors) {
    require(factor <= Register::kMaxSize && product * factor <= Register::kMaxSize,
            "a tensor has more than 2^28 elements");
    product *= factor;
  }
  return product;
}

void Operands::require_counts(size_t inputs, size_t outputs) const {
  require(in.size() == inputs && out.size() == outputs, "wrong number of operands");
}

size_t Operands::common_size() const {
  const size_t size = out.at(0).size;
  const auto fits = [=](const Register& operand) { return operand.size == size; };
  require(std::ranges::all_of(in, fits) && std::ranges::all_of(out, fits),
          "operands differ in size");
  return size;
}

const std::vector<i64>& Operands::list(const std::string& name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) throw PlanError("attribute '" + name + "' is missing");
  return found->second;
}

size_t Operands::number(const std::string& name, size_t least, size_t most) const {
  const auto& values = list(name);
  if (values.size() != 1 || values[0] < 0 || static_cast<size_t>(values[0]) < least ||
      static_cast<size_t>(values[0]) > most) {
    throw PlanError("attribute '" + name + "' must be a number from " + std::to_string(least) +
                    " to " + std::to_string(most));
  }
  return static_cast<size_t>(values[0]);
}

std::vector<size_t> Operands::numbers(const std::string& name, size_t least, size_t most) const {
  const std::vector<size_t> values(list(name).begin(), list(name).end());
  if (!std::ranges::all_of(values, [=](size_t value) { return value >= least && value <= most; })) {
    throw PlanError("attribute '" + name + "' must hold numbers from " + std::to_string(least) +
                    " to " + std::to_string(most));
  }
  return values;
}

std::span<const i16> narrow_weight(std::span<const Weight> weights, size_t index, size_t size) {
  require(index < weights.size() && weights[index].narrow.size() == size,
          "the weights do not belong to this plan");
  return weights[index].narrow;
}

}  // namespace obliq
