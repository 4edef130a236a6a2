#include "executor/schedule.h"

#include <list>
#include <numeric>

#include "executor/checkpoint.h"
#include "protocols/comparison.h"
#include "protocols/fable.h"
#include "protocols/linear_maps.h"
#include "protocols/matrix_products.h"
#include "protocols/oblivious_memory.h"
#include "protocols/products.h"
#include "protocols/psi.h"
#include "protocols/rescaling.h"
#include "protocols/set_lookup.h"
#include "protocols/shared_fable.h"
#include "protocols/sources.h"
#include "protocols/state.h"
#include "protocols/tables.h"
#include "protocols/vole.h"

namespace obliq {

const Factories& instruction_set() {
  static const Factories all = [] {
    Factories merged;
    for (const auto family :
         {source_instructions, state_instructions, linear_map_instructions, rescaling_instructions,
          comparison_instructions, table_instructions, product_instructions,
          matrix_product_instructions, fable_instructions, shared_fable_instructions,
          vole_instructions, psi_instructions, set_instructions, memory_instructions}) {
      merged.merge(family());
    }
    return merged;
  }();
  return all;
}

// The registers of one run. Each is freed when its last reader has finished.
class Schedule::RegisterFile {
 public:
  explicit RegisterFile(std::vector<size_t> uses) : values_(uses.size()), uses_(std::move(uses)) {}

  Frame frame(const Step& step, Party& party, Flight* flight) {
    Frame frame{party, flight, {}, {}};
    for (const size_t input : step.inputs) frame.in.push_back(&values_[input]);
    for (const size_t output : step.outputs) frame.out.push_back(&values_[output]);
    return frame;
  }

  void retire(const Step& step) {
    for (const size_t input : step.inputs) {
      if (--uses_[input] == 0) values_[input] = {};
    }
    for (const size_t output : step.outputs) {
      if (uses_[output] == 0) values_[output] = {};
    }
  }

 private:
  std::vector<Words> values_;
  std::vector<size_t> uses_;
};

Schedule::Schedule(std::vector<Register> registers, std::vector<Statement> statements,
                   bool few_bytes)
    : registers_(std::move(registers)), few_bytes_(few_bytes), uses_(registers_.size()) {
  for (const Register& value : registers_) {
    require(value.size >= 1 && value.size <= Register::kMaxSize, "a tensor has 1 to 2^28 elements");
    require(value.ring >= 1 && value.ring <= limits::kRing, "a ring has 1 to 64 bits");
  }
  std::vector<bool> defined(registers_.size());
  std::map<std::string, size_t> alike;
  for (const Statement& statement : statements) ++alike[statement.op];
  for (Statement& statement : statements) {
    Checkpoint::pass();
    const auto known = instruction_set().find(statement.op);
    const std::string name = known != instruction_set().end() ? known->first : "unknown";
    try {
      require(known != instruction_set().end(), "this version of obliq does not have it");
      add_step(std::move(statement), defined, alike[name]);
    } catch (const PlanError& error) {
      throw PlanError("instruction " + std::to_string(steps_.size()) + " (" + name +
                      "): " + error.what());
    }
  }
  assign_rounds();
  count_costs();
}

void Schedule::add_step(Statement statement, std::vector<bool>& defined, size_t alike) {
  Operands operands{
      {},    {},     std::move(statement.attributes), steps_.size(), rows_left_, few_bytes_,
      alike, &pools_};
  for (const size_t input : statement.inputs) {
    require(input < defined.size() && defined[input], "it reads a register that has no value");
    operands.in.push_back(registers_[input]);
    ++uses_[input];
  }
  for (const size_t output : statement.outputs) {
    require(output < defined.size() && !defined[output], "it writes a register that is not free");
    operands.out.push_back(registers_[output]);
    defined[output] = true;
  }
  const Definition& definition = instruction_set().at(statement.op);
  for (const auto& attribute : operands.attributes) {
    require(std::ranges::count(definition.attributes, attribute.first) > 0,
            "it has an attribute that this version of obliq does not know");
  }
  auto instruction = definition.make(operands);
  require(instruction->placement_failure() <= parameters::kQueryFailure,
          "its hash tables are so small that they fail more than once in 2^40 queries");
  if (instruction->runs() > 1) {
    require(runs_ == 1 || runs_ == instruction->runs(), "its block has another number of runs");
    runs_ = instruction->runs();
  }
  for (size_t i = 0; i < operands.out.size(); ++i)
    registers_[statement.outputs[i]] = operands.out[i];
  if (statement.op == "input" || statement.op == "reveal") {
    const bool is_input = statement.op == "input";
    auto& sizes = is_input ? input_sizes_ : output_sizes_;
    operands.number("position", sizes.size(), sizes.size());
    sizes.push_back((is_input ? operands.out : operands.in)[0].size);
  }
  steps_.push_back({std::move(statement.op), std::move(instruction), std::move(statement.inputs),
                    std::move(statement.outputs)});
}

void Schedule::assign_rounds() {
  std::vector<size_t> ready(registers_.size());
  for (Step& step : steps_) {
    for (const size_t input : step.inputs) step.start = std::max(step.start, ready[input]);
    const size_t end = step.start + step.instruction->rounds();
    for (const size_t output : step.outputs) ready[output] = end;
    online_.rounds = std::max(online_.rounds, end);
  }
  // Constants and their broadcasts would all be made at once, so they wait for their first reader.
  std::vector<size_t> wanted(registers_.size(), online_.rounds);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (step->start == 0 && step->instruction->rounds() == 0 && !step->outputs.empty()) {
      step->start = wanted[step->outputs[0]];
    }
    for (const size_t input : step->inputs) wanted[input] = std::min(wanted[input], step->start);
  }
  order_.resize(steps_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, [&](size_t index) { return steps_[index].start; });
}

std::vector<size_t> Schedule::offline_bytes_of_a_run() const {
  std::vector<size_t> bytes = offline_.bytes_by_instruction();
  for (size_t i = steps_.size(); i < bytes.size(); ++i) bytes[i % steps_.size()] += bytes[i];
  bytes.resize(steps_.size());
  for (size_t& each : bytes) each /= runs_;
  return bytes;
}

void Schedule::count_costs() {
  constexpr size_t kMostBytes = size_t{1} << 56;  // so that no sum wraps
  const std::vector<Correlations> needed = correlations({}, runs_);
  offline_ = OfflineSchedule(needed, few_bytes_, runs_ > 1);
  online_.bytes = online_.rounds * transport::kExchangeOverhead;
  size_t& once_a_block = runs_ > 1 ? block_bytes_ : stock_bytes_;
  once_a_block = peak_register_bytes() + offline_.scratch_bytes();
  size_t reply_bytes = 0;
  const LinkCost& link = link_cost(few_bytes_);
  const std::vector<size_t> offline_bytes = offline_bytes_of_a_run();
  for (size_t i = 0; i < steps_.size(); ++i) {
    Checkpoint::pass();
    const Instruction& instruction = *steps_[i].instruction;
    Cost cost{instruction.protocol(),
              instruction.standing_bytes(),
              offline_bytes[i],
              instruction.direct_bytes(),
              instruction.rounds(),
              instruction.rounds_by_shares(),
              instruction.withstands_cheating()};
    failure_ += instruction.placement_failure() + instruction.other_failure();
    for (const auto& item : needed[i].items()) {
      cost.online_bytes += item->online_bytes();
      (instruction.runs() > 1 ? block_bytes_ : stock_bytes_) += item->stock_bytes();
      failure_ += item->failure();
    }
    if (const auto debt = instruction.debt()) {
      const auto settle = [&](size_t Cost::* kind, size_t all) {
        const auto bytes = static_cast<size_t>(all * debt->part / debt->whole);
        cost.*kind += bytes;
        costs_[debt->creditor].*kind -= bytes;
      };
      settle(&Cost::offline_bytes, offline_bytes[debt->creditor]);
      settle(&Cost::reply_bytes, steps_[debt->creditor].instruction->standing_bytes());
    }
    once_a_block +=
        instruction.direct_bytes() + instruction.kept_bytes() + instruction.catch_up_bytes();
    catch_up_bytes_ += instruction.catch_up_bytes();
    state_bytes_ += instruction.state_bytes();
    online_.bytes += cost.online_bytes;
    reply_bytes += instruction.standing_bytes();
    require(std::max({stock_bytes_, block_bytes_, state_bytes_, online_.bytes, reply_bytes}) <=
                kMostBytes,
            "the plan is too large to prepare");
    price_ += link.of(JobCost{{}, cost.online_bytes + instruction.standing_bytes()});
    costs_.push_back(std::move(cost));
  }
  price_ += offline_.price(link) / static_cast<double>(runs_);
}

// Everything that one round makes counts as alive until that round ends.
size_t Schedule::peak_register_bytes() const {
  std::vector<size_t> born(registers_.size());
  std::vector<size_t> last(registers_.size());
  for (const Step& step : steps_) {
    const size_t end = step.start + step.instruction->rounds();
    for (const size_t input : step.inputs) last[input] = std::max(last[input], end);
    for (const size_t output : step.outputs) {
      born[output] = step.start;
      last[output] = end;
    }
  }
  std::vector<i64> change(online_.rounds + 2);
  for (size_t i = 0; i < registers_.size(); ++i) {
    const auto bytes = static_cast<i64>(registers_[i].size * sizeof(u64));
    change[born[i]] += bytes;
    change[last[i] + 1] -= bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return static_cast<size_t>(std::ranges::max(change));
}

void Schedule::check_weights(std::span<const Weight> weights) const {
  for (const Step& step : steps_) step.instruction->check(weights);
}

void Schedule::check_inputs(std::span<const std::span<const i64>> inputs) const {
  require(std::ranges::equal(inputs, input_sizes_, {}, &std::span<const i64>::size),
          "the inputs do not have the sizes that the plan states");
}

std::vector<size_t> Schedule::standing_bytes() const {
  std::vector<size_t> bytes;
  bytes.reserve(steps_.size());
  for (const Step& step : steps_) bytes.push_back(step.instruction->standing_bytes());
  return bytes;
}

std::vector<std::any> Schedule::encode(std::span<const Weight> weights, Encodings known) const {
  check_weights(weights);
  std::vector<std::any> encoded;
  encoded.reserve(steps_.size());
  for (const Step& step : steps_) {
    Checkpoint::pass();
    const std::pair key(step.op, step.instruction->identity(weights));
    const auto found = known.find(key);
    encoded.push_back(found != known.end() ? found->second : step.instruction->encode(weights));
    if (!key.second.empty()) known.emplace(key, encoded.back());
  }
  return encoded;
}

Encodings Schedule::identified(std::span<const Weight> weights,
                               std::span<const std::any> encoded) const {
  Encodings found;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const std::pair key(steps_[i].op, steps_[i].instruction->identity(weights));
    if (!key.second.empty()) found.emplace(key, encoded[i]);
  }
  return found;
}

std::vector<Correlations> Schedule::correlations(std::span<const std::any> encoded,
                                                 size_t runs) const {
  std::vector<Correlations> needed;
  needed.reserve(runs * steps_.size());
  for (size_t run = 0; run < runs; ++run) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      Checkpoint::pass();
      const Instruction& instruction = *steps_[i].instruction;
      needed.push_back(run % instruction.runs() == 0
                           ? instruction.correlations(encoded.empty() ? nullptr : &encoded[i])
                           : Correlations());
    }
  }
  return needed;
}

void Schedule::simulate(Party& party) const {
  check_weights(party.weights);
  check_inputs(party.inputs);
  require(state_bytes_ == 0 || party.state != nullptr, "this plan runs on a state");
  party.outputs.resize(output_sizes_.size());
  RegisterFile register_file(uses_);
  for (const size_t index : order_) {
    Checkpoint::pass();
    Frame frame = register_file.frame(steps_[index], party, nullptr);
    steps_[index].instruction->simulate(frame);
    register_file.retire(steps_[index]);
  }
  if (party.state != nullptr) party.state->end_run();
}

void Schedule::run(std::span<Party> parties, Flight& flight,
                   std::vector<std::vector<Correlations>> stocks,
                   std::span<const std::any> encoded) const {
  struct Running {
    Running(const Step& own_step, RegisterFile& own_registers, Frame own_frame)
        : step(own_step),
          registers(own_registers),
          frame(std::move(own_frame)),
          task(step.instruction->run(frame)) {}
    const Step& step;
    RegisterFile& registers;
    Frame frame;
    Task task;
  };
  std::vector<RegisterFile> register_files;
  register_files.reserve(parties.size());
  for (Party& party : parties) {
    if (party.role == Role::kClient) party.outputs.resize(output_sizes_.size());
    register_files.emplace_back(uses_);
  }
  std::list<Running> running;
  auto next = order_.begin();
  for (size_t round = 0; round <= online_.rounds; ++round) {
    if (round > 0) flight.exchange();
    const auto advance = [&](Running& item) {
      const bool done = item.task.advance();
      if (done != (round == item.step.start + item.step.instruction->rounds())) {
        throw std::logic_error("a protocol did not take the rounds that it declared");
      }
      if (done) item.registers.retire(item.step);
      return done;
    };
    // In the order in which they sent, which is the order of the peer's messages.
    for (auto item = running.begin(); item != running.end();) {
      item = advance(*item) ? running.erase(item) : std::next(item);
    }
    for (; next != order_.end() && steps_[*next].start == round; ++next) {
      const Step& step = steps_[*next];
      for (size_t query = 0; query < parties.size(); ++query) {
        RegisterFile& registers = register_files[query];
        Frame frame = registers.frame(step, parties[query], &flight);
        frame.stock = std::move(stocks[query][*next]);
        frame.encoded = encoded.empty() ? nullptr : &encoded[*next];
        if (advance(running.emplace_back(step, registers, std::move(frame)))) running.pop_back();
      }
    }
  }
  if (parties.front().state != nullptr) parties.front().state->end_run();
}

}  // namespace obliq
