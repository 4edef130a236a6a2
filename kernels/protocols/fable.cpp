#include "protocols/fable.h"

#include "correlations/shared_or.h"
#include "primitives/failure_bounds.h"
#include "primitives/secret_placement.h"
#include "protocols/slot_carry.h"
#include "rlwe/slots.h"

namespace obliq {
namespace {

using rlwe::kEntryOffset;
using rlwe::kSlotPrime;

class Fable : public Instruction {
 public:
  explicit Fable(Operands& operands)
      : weight_(operands.number("weight", 0)),
        groups_(operands.number("groups", 1)),
        rows_(operands.number("rows", 1, operands.rows_left)),
        columns_(operands.number("columns", 1)),
        buckets_(rows_, operands.number("buckets", 3, limits::kFableSlots)) {
    operands.require_counts(1, 2);
    const Register& ids = operands.in[0];
    require(!ids.holders.server, "the ids must be the client's own");
    require(ids.size % groups_ == 0 &&
                operands.out[0].size == bounded_product({groups_, buckets_.count(), columns_}) &&
                operands.out[1].size == bounded_product({ids.size, buckets_.count()}),
            "wrong size");
    bounded_product({rows_, columns_});
    operands.rows_left -= rows_;
    per_group_ = ids.size / groups_;
    require(per_group_ <= buckets_.count(), "there are more ids than buckets");
    id_ring_ = ids.ring;
    ring_ = operands.out[0].ring;
    operands.out[1].holders = {true, false};
    choose_layout();
    bounded_product({groups_, layout_.inputs + layout_.outputs, degree()});
  }

  const char* protocol() const override { return "fable"; }
  size_t rounds() const override { return 4; }
  size_t direct_bytes() const override { return request_bytes() + groups_ * layout_.reply_bytes(); }
  double placement_failure() const override {
    return static_cast<double>(groups_) * failure::distinct_homes(per_group_, buckets_.count());
  }
  double other_failure() const override {
    return parameters::kNoiseFailure * static_cast<double>(coefficients());
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(SlotCarry::needs(coefficients()));
    needed.add(SharedOr(groups_ * buckets_.count() * columns_, ring_));
    return needed;
  }

  void check(std::span<const Weight> weights) const override { table(weights); }

  std::any encode(std::span<const Weight> weights) const override {
    const i16* entries = table(weights);
    const rlwe::Slots encoder(layout_.moduli);
    return std::make_shared<rlwe::EncodedMatrix>(
        layout_, [&](size_t output, size_t position, i64* out) {
          Buffer<u32> slots(degree(), 0);
          const size_t used = std::min(width_, columns_ - output * width_);
          // Each piece misses the cache, so all are asked for before any is read.
          Buffer<const i16*> pieces(buckets_.count(), nullptr);
          for (size_t bucket = 0; bucket < buckets_.count(); ++bucket) {
            const auto& rows = buckets_.rows_in(bucket);
            if (position >= rows.size()) continue;
            pieces[bucket] = entries + rows[position] * columns_ + output * width_;
            __builtin_prefetch(pieces[bucket]);
            __builtin_prefetch(pieces[bucket] + used - 1);
          }
          for (size_t bucket = 0; bucket < buckets_.count(); ++bucket) {
            const i16* piece = pieces[bucket];
            if (piece == nullptr) continue;
            u32* target = &slots[bucket * width_];
            for (size_t i = 0; i < used; ++i) target[i] = piece[i] + kEntryOffset;
          }
          encoder.to_weights(slots.data(), out);
        });
  }

  Identity identity(std::span<const Weight> weights) const override {
    return {weights[weight_].address(), rows_, columns_, buckets_.count(), degree()};
  }

  void simulate(Frame& frame) const override {
    const std::vector<size_t> served = route(frame);
    const i16* entries = table(frame.party.weights);
    Words rows(served.size() * columns_, 0 - u64{kEntryOffset});
    for (size_t i = 0; i < served.size(); ++i) {
      if (served[i] == Buckets::kEmpty) continue;
      std::copy_n(entries + served[i] * columns_, columns_, &rows[i * columns_]);
    }
    *frame.out[0] = std::move(rows);
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    const size_t per_group = layout_.outputs * degree();
    Words fractions(groups_ * per_group);
    if (frame.is_client()) {
      const rlwe::Querier querier = send_queries(flight, route(frame));
      co_await Exchange{};
      flight.expect_bytes(groups_ * layout_.reply_bytes());
      co_await Exchange{};
      for (size_t group = 0; group < groups_; ++group) {
        std::copy_n(querier.read_reply(flight.next(layout_.reply_bytes())).data(), per_group,
                    &fractions[group * per_group]);
      }
    } else {
      *frame.out[1] = Words(frame.in[0]->size() * buckets_.count(), 0);
      flight.expect_bytes(request_bytes());
      co_await Exchange{};
      const auto& encoded = *std::any_cast<std::shared_ptr<rlwe::EncodedMatrix>>(*frame.encoded);
      rlwe::Evaluator evaluator(layout_, flight.next(layout_.key_bytes()));
      for (size_t group = 0; group < groups_; ++group) {
        const u8* query = flight.next(layout_.query_bytes());
        std::copy_n(evaluator.answer(encoded, query, flight.append(layout_.reply_bytes())).data(),
                    per_group, &fractions[group * per_group]);
      }
      co_await Exchange{};
    }

    SlotCarry carry(frame, std::move(fractions));
    co_await Exchange{};
    Buffer<u32> shares = std::move(carry).finish();

    // An entry is below p / 2, so its shares wrap exactly when either is above that.
    Words rows = rows_of(shares);
    Words large(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) large[i] = static_cast<u64>(rows[i] > kSlotPrime / 2);
    auto wrap = frame.stock.take<SharedOr>();
    wrap.send(flight, large.data(), 0);
    co_await Exchange{};
    const Words wraps = std::move(wrap).finish(flight);
    const u64 offset = frame.is_client() ? kEntryOffset : 0;
    for (size_t i = 0; i < rows.size(); ++i) rows[i] -= wraps[i] * kSlotPrime + offset;
    *frame.out[0] = std::move(rows);
  }

 private:
  size_t degree() const { return layout_.moduli.degree; }
  size_t coefficients() const { return groups_ * layout_.outputs * degree(); }
  size_t request_bytes() const { return layout_.key_bytes() + groups_ * layout_.query_bytes(); }
  const i16* table(std::span<const Weight> weights) const {
    return narrow_weight(weights, weight_, rows_ * columns_).data();
  }

  void choose_layout() {
    for (const size_t degree : {limits::kFableSlots, 2 * limits::kFableSlots}) {
      const rlwe::NoiseBudget budget{degree, kSlotPrime, kSlotPrime / 2.0,
                                     degree * buckets_.capacity()};
      if (!rlwe::modulus_bits(budget)) continue;
      width_ = degree / buckets_.count();
      layout_ = {rlwe::Moduli::choose(budget),
                 buckets_.capacity(),
                 ceil_div(columns_, width_),
                 1,
                 degree,
                 degree,
                 {0, degree, 1, degree}};
      return;
    }
    throw PlanError("a table is too large for secure RLWE parameters");
  }

  // Sets the routing matrix, and returns the row that each bucket of each group serves.
  std::vector<size_t> route(Frame& frame) const {
    const auto count = static_cast<u32>(buckets_.count());
    Words& routing = *frame.out[1] = Words(groups_ * per_group_ * count);
    std::vector<size_t> served;
    std::vector<Block> wanted(per_group_);
    std::vector<Homes> homes(per_group_);
    for (size_t first = 0; first < groups_ * per_group_; first += per_group_) {
      for (size_t i = 0; i < per_group_; ++i) {
        const auto id = static_cast<size_t>(sign_extend((*frame.in[0])[first + i], id_ring_));
        wanted[i] = Block{std::min({id, id + rows_, rows_ - 1}), 0};
        homes[i] = buckets_.homes_of(wanted[i][0]);
      }
      const auto [places, complete] = place_secretly(wanted, homes, count);
      frame.party.placement_failed |= !complete;
      std::vector<size_t> rows(count + 1, Buckets::kEmpty);
      for (size_t i = 0; i < per_group_; ++i) {
        rows[places[i]] = wanted[i][0];
        for (u32 bucket = 0; bucket < count; ++bucket) {
          routing[(first + i) * count + bucket] = static_cast<u64>(places[i] == bucket);
        }
      }
      served.insert(served.end(), rows.begin(), rows.end() - 1);
    }
    return served;
  }

  rlwe::Querier send_queries(Flight& flight, const std::vector<size_t>& served) const {
    u8* request = flight.append(request_bytes());
    rlwe::Querier querier(layout_, request);
    const rlwe::Slots encoder(layout_.moduli);
    for (size_t group = 0; group < groups_; ++group) {
      // Empty positions do the same work as selected ones, so time does not show the repeats.
      const auto fill = [&](size_t position, i64* out) {
        Buffer<u32> slots(degree(), 0);
        for (size_t bucket = 0; bucket < buckets_.count(); ++bucket) {
          const auto& rows = buckets_.rows_in(bucket);
          if (position >= rows.size()) continue;
          const bool selected = rows[position] == served[group * buckets_.count() + bucket];
          std::fill_n(&slots[bucket * width_], width_, static_cast<u32>(selected));
        }
        encoder.to_message(slots.data(), out);
      };
      querier.write_query(fill, request + layout_.key_bytes() + group * layout_.query_bytes());
    }
    return querier;
  }

  // From coefficients to slots, and from [group][output][bucket][width] to [group][bucket][column].
  Words rows_of(Buffer<u32>& shares) const {
    Words rows(groups_ * buckets_.count() * columns_);
    for (size_t polynomial = 0; polynomial < groups_ * layout_.outputs; ++polynomial) {
      u32* slots = &shares[polynomial * degree()];
      rlwe::Slots(layout_.moduli).from_coefficients(slots);
      const size_t first = polynomial % layout_.outputs * width_;
      for (size_t bucket = 0; bucket < buckets_.count(); ++bucket) {
        const size_t row = polynomial / layout_.outputs * buckets_.count() + bucket;
        std::copy_n(slots + bucket * width_, std::min(width_, columns_ - first),
                    &rows[row * columns_ + first]);
      }
    }
    return rows;
  }

  size_t weight_;
  size_t groups_;
  size_t rows_;
  size_t columns_;
  Buckets buckets_;
  size_t per_group_;
  unsigned id_ring_;
  unsigned ring_;
  size_t width_ = 0;  // columns in one reply
  rlwe::Layout layout_{};
};

}  // namespace

Factories fable_instructions() {
  return {{"fable", {make<Fable>, {"groups", "rows", "columns", "buckets", "weight"}}}};
}

}  // namespace obliq
