// A plan, validated and scheduled. Every instruction starts as soon as its operands are ready, so
// independent ones share their rounds.
#pragma once

#include "executor/offline.h"
#include "protocols/instruction.h"

namespace obliq {

struct Statement {
  std::string op;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  std::map<std::string, std::vector<i64>> attributes;
};

// Of one run.
struct Cost {
  std::string protocol;
  size_t reply_bytes;  // that a connection gets once
  size_t offline_bytes;
  size_t online_bytes;
  size_t rounds;
  // As the methods of Instruction.
  bool rounds_by_shares;
  bool withstands_cheating;
};

// Every instruction, by its name.
const Factories& instruction_set();

// Encoded weights by their instruction's name and identity, for plans that share weights.
using Encodings = std::map<std::pair<std::string, Identity>, std::any>;

class Schedule {
 public:
  // Throws PlanError.
  Schedule(std::vector<Register> registers, std::vector<Statement> statements, bool few_bytes);

  const std::vector<Cost>& costs() const { return costs_; }
  // The runs of a block share the triples of some pools. A plan without those has blocks of 1.
  size_t runs() const { return runs_; }
  // Of one whole block.
  const OfflineSchedule& offline() const { return offline_; }
  // Of one run. It may also move up to `catch_up_bytes`, for rows that its block has yet to open.
  transport::Traffic online() const { return online_; }
  size_t catch_up_bytes() const { return catch_up_bytes_; }
  // The size of each instruction's standing reply, or 0.
  std::vector<size_t> standing_bytes() const;
  // The memory of each run's stock, what a block of several takes besides, and that of the state.
  size_t stock_bytes() const { return stock_bytes_; }
  size_t block_bytes() const { return block_bytes_; }
  size_t state_bytes() const { return state_bytes_; }
  bool few_bytes() const { return few_bytes_; }
  // Of a connection's first query by the link's cost model, without its rounds.
  double price() const { return price_; }
  // A bound on the chance that anything in one query fails.
  double failure() const { return failure_; }
  const std::vector<size_t>& input_sizes() const { return input_sizes_; }
  const std::vector<size_t>& output_sizes() const { return output_sizes_; }

  // Each throws PlanError if its argument does not fit.
  void check_weights(std::span<const Weight> weights) const;
  void check_inputs(std::span<const std::span<const i64>> inputs) const;

  // One entry for each instruction. Those that are `known` are taken from there.
  // `encoded` is empty where only the costs matter.
  std::vector<std::any> encode(std::span<const Weight> weights, Encodings known) const;
  Encodings identified(std::span<const Weight> weights, std::span<const std::any> encoded) const;
  // For that many runs from the start of a block, with one entry for each step of each.
  std::vector<Correlations> correlations(std::span<const std::any> encoded, size_t runs = 1) const;

  void simulate(Party& party) const;
  // The queries share their rounds. Each has a party, and one entry of its stock for each step.
  void run(std::span<Party> parties, Flight& flight, std::vector<std::vector<Correlations>> stocks,
           std::span<const std::any> encoded) const;

 private:
  struct Step {
    std::string op;
    std::unique_ptr<Instruction> instruction;
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    size_t start = 0;
  };
  class RegisterFile;

  void add_step(Statement statement, std::vector<bool>& defined, size_t alike);
  void assign_rounds();
  void count_costs();
  std::vector<size_t> offline_bytes_of_a_run() const;
  size_t peak_register_bytes() const;

  std::vector<Register> registers_;
  bool few_bytes_;
  size_t runs_ = 1;
  std::vector<Step> steps_;
  std::vector<Pool*> pools_;
  std::vector<size_t> order_;  // of the steps, by start
  std::vector<size_t> uses_;   // of each register
  std::vector<size_t> input_sizes_;
  std::vector<size_t> output_sizes_;
  std::vector<Cost> costs_;
  OfflineSchedule offline_;
  transport::Traffic online_;
  size_t catch_up_bytes_ = 0;
  size_t stock_bytes_ = 0;
  size_t block_bytes_ = 0;
  size_t state_bytes_ = 0;
  double failure_ = 0;
  double price_ = 0;
  size_t rows_left_ = size_t{1} << 24;
};

}  // namespace obliq
