#include "correlations/lpn_vole.h"

#include "base/threads.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

using parameters::kLpnLocality;
using parameters::kVoleLong;
using parameters::kVoleShort;
using parameters::VoleStage;

constexpr size_t seed_size(const VoleStage& stage) {
  return stage.dimension + parameters::kBucketsPerNoise * stage.rows / stage.spacing;
}
static_assert(seed_size(kVoleLong) == kVoleShort.rows);
static_assert(kVoleLong.dimension <= 1 << 16 && kLpnLocality == 10, "as add_code assumes");

constexpr size_t kCodeRows = 1024;

// The next rows of the code, as [term][row]. A row whose terms paired up would vanish modulo 2 and
// show its noise, so one whose terms XOR to 0 has a bit flipped.
void draw_code(Prg& code, size_t dimension, u16* terms) {
  code.fill(terms, kLpnLocality * kCodeRows * sizeof(u16));
  simd::for_each(kCodeRows, [terms, mask = static_cast<u16>(dimension - 1)](size_t row) {
    u16 all = 0;
#pragma GCC unroll 10
    for (size_t term = 0; term < kLpnLocality; ++term) all ^= terms[term * kCodeRows + row] &= mask;
    terms[row] ^= static_cast<u16>(all == 0);
  });
}

// Adds the first `count` rows of the secret times the public code of that seed.
void add_code(Block seed, const VoleStage& stage, Modulus modulus, const Words& secret, u64* out,
              size_t count) {
  constexpr size_t kTile = 32 * kCodeRows;
  parallel_for(ceil_div(count, kTile), [&](size_t tile) {
    Prg code(seed ^ Block{stage.dimension, 0}, tile);
    Buffer<u16> terms(kLpnLocality * kCodeRows);
    const size_t end = std::min(count, (tile + 1) * kTile);
    for (size_t first = tile * kTile; first < end; first += kCodeRows) {
      draw_code(code, stage.dimension, terms.data());
      const auto add_row = [modulus, entries = secret.data(), term = terms.data()](u64 sum,
                                                                                   size_t row) {
        for (size_t i = 0; i < kLpnLocality; ++i) {
          sum += entries[term[i * kCodeRows + row]];
          if (i % 5 == 4) sum = modulus.reduce(sum);
        }
        return sum;
      };
      for (size_t row = first; row < std::min(end, first + kCodeRows); ++row) {
        out[row] = add_row(out[row], row - first);
      }
    }
  });
}

}  // namespace

// One VOLE. Each step but the last is followed by an exchange, which a job's VOLEs share.
class LpnVole::Generator {
 public:
  // `index` counts the VOLEs of the job.
  Generator(const Scalars& scalars, size_t padded_rows, size_t index = 0)
      : index_(index),
        modulus_(scalars.modulus),
        base_(scalars, seed_size(kVoleShort)),
        short_(scalars, kVoleShort, kVoleShort.rows),
        long_(scalars, kVoleLong, padded_rows) {}

  JobCost cost() const {
    return {{short_.ots() + long_.ots(), base_.ots()},
            base_.choice_bytes() + choice_bytes() + request_bytes() + reply_bytes(),
            3,
            base_.additions()};
  }
  std::unique_ptr<Common> common() const {
    return std::make_unique<Common>(short_.layout(), long_.layout());
  }

  void client_choose(Lane& lane, const Common& common) {
    short_.choose(lane, index_ * cost().ots.client, common.short_layout);
    long_.choose(lane, index_ * cost().ots.client + short_.ots(), common.long_layout);
    lane.flight.expect_bytes(base_.choice_bytes());
  }

  // The client's vectors depend on no message of the server.
  void client_request(Lane& lane) {
    seed_ = base_.offer(lane, index_ * base_.ots());
    short_.send_values(lane.flight, seed_.vector, kVoleShort.dimension);
    Words stretched(short_.rows(), 0);
    add_code(code_seed(lane), kVoleShort, modulus_, seed_.vector, stretched.data(), short_.rows());
    short_.add_noise(stretched.data(), short_.rows());
    seed_.vector = std::move(stretched);
    long_.send_values(lane.flight, seed_.vector, kVoleLong.dimension);
  }

  void client_wait(Lane& lane, u64* vector, size_t rows) const {
    std::fill_n(vector, rows, 0);
    add_code(code_seed(lane), kVoleLong, modulus_, seed_.vector, vector, rows);
    long_.add_noise(vector, rows);
    lane.flight.expect_bytes(reply_bytes());
  }

  std::vector<Words> client_finish(Lane& lane, const Common& common, size_t rows) {
    stretch(lane, kVoleShort, short_.rows(),
            short_.accept(lane, common.short_layout, seed_, kVoleShort.dimension));
    stretch(lane, kVoleLong, rows,
            long_.accept(lane, common.long_layout, seed_, kVoleLong.dimension));
    return std::move(seed_.shares);
  }

  void server_choose(Lane& lane, const u64* scalars) {
    base_.choose(lane, index_ * base_.ots(), scalars);
    lane.flight.expect_bytes(choice_bytes());
  }

  void server_wait(Lane& lane) {
    short_.read_choices(lane, index_ * cost().ots.client);
    long_.read_choices(lane, index_ * cost().ots.client + short_.ots());
    lane.flight.expect_bytes(request_bytes());
  }

  std::vector<Words> server_reply(Lane& lane, const Common& common, const u64* scalars,
                                  size_t rows) {
    seed_ = base_.accept(lane);
    stretch(lane, kVoleShort, short_.rows(),
            short_.offer(lane, common.short_layout, seed_, kVoleShort.dimension, scalars));
    stretch(lane, kVoleLong, rows,
            long_.offer(lane, common.long_layout, seed_, kVoleLong.dimension, scalars));
    return std::move(seed_.shares);
  }

 private:
  // The public seed is new for each job, so every VOLE has a code of its own.
  Block code_seed(const Lane& lane) const {
    return lane.ots.public_seed() ^ Block { 0, index_ + 1 };
  }
  size_t choice_bytes() const { return short_.choice_bytes() + long_.choice_bytes(); }
  size_t request_bytes() const {
    return base_.offer_bytes() + short_.value_bytes() + long_.value_bytes();
  }
  size_t reply_bytes() const { return short_.offer_bytes() + long_.offer_bytes(); }

  // Replaces the seed's shares by the stage's, given those of its noise.
  void stretch(const Lane& lane, const VoleStage& stage, size_t rows, std::vector<Words> shares) {
    for (size_t scalar = 0; scalar < shares.size(); ++scalar) {
      add_code(code_seed(lane), stage, modulus_, seed_.shares[scalar], shares[scalar].data(), rows);
    }
    seed_.shares = std::move(shares);
  }

  size_t index_;
  Modulus modulus_;
  BaseVole base_;
  MultiPoint short_;
  MultiPoint long_;
  Vole seed_;  // the LPN secret, and after it the VOLE for the noise
};

LpnVole::LpnVole(const Shape& shape, const u64* weights)
    : shape_(shape),
      weights_(weights),
      batches_(ceil_div(shape.rows, kVoleLong.rows)),
      padded_rows_(round_up(ceil_div(shape.rows, batches_), kRowStep)) {}

JobCost LpnVole::job_cost(size_t /*first*/, size_t count) const {
  const JobCost one = Generator(shape_.scalars, padded_rows_).cost();
  // The trees and the code take as long as some 400 multiplications a row.
  const size_t work = 4 * one.multiplications + 400 * padded_rows_ * shape_.scalars.count;
  return {{count * one.ots[part_of(Role::kClient)], count * one.ots[part_of(Role::kServer)]},
          count * one.bytes,
          one.exchanges,
          count * work};
}

size_t LpnVole::stock_bytes() const {
  const size_t columns = shape_.scalars.count;
  const size_t working = std::min(units(), transport::kLanes) * padded_rows_ * (columns + 4);
  return (shape_.rows * (shape_.inner + columns) + working) * sizeof(u64);
}

void LpnVole::allocate(Role role) {
  common_ = Generator(shape_.scalars, padded_rows_).common();
  if (part_of(role) == Role::kClient) {
    result_.vectors = Words(shape_.inner * shape_.rows);
  } else if (shape_.reversed) {
    const Modulus modulus = shape_.scalars.modulus;
    Words& drawn = result_.scalars = Prg().draw<u64>(shape_.inner * shape_.scalars.count);
    for (size_t i = 0; i < drawn.size(); ++i) {
      drawn[i] = modulus.least(modulus.reduce(drawn[i])) & low_mask(shape_.scalars.bits);
    }
    weights_ = drawn.data();
  }
  result_.products = Words(shape_.rows * shape_.scalars.count, 0);
}

void LpnVole::generate(Lane& own, size_t first, size_t count) {
  Lane lane{part_of(own.role), own.flight, own.ots};
  const size_t columns = shape_.scalars.count;
  std::vector<Generator> generators;
  for (size_t i = 0; i < count; ++i) generators.emplace_back(shape_.scalars, padded_rows_, i);
  struct Place {
    size_t feature;
    size_t first_row;
    size_t rows;
  };
  const auto each = [&](auto step) {
    for (size_t i = 0; i < count; ++i) {
      const size_t batch = (first + i) % batches_;
      step(generators[i], Place{(first + i) / batches_, first_row(batch),
                                first_row(batch + 1) - first_row(batch)});
    }
  };
  const auto round = [&](auto step) {
    each(step);
    lane.flight.exchange();
  };
  const auto add_up = [&](Place at, const std::vector<Words>& shares) {
    const std::lock_guard lock(common_->products);
    for (size_t column = 0; column < columns; ++column) {
      simd::for_each(at.rows,
                     [columns, modulus = shape_.scalars.modulus, in = shares[column].data(),
                      out = &result_.products[at.first_row * columns + column]](size_t i) {
                       out[i * columns] = modulus.add(out[i * columns], in[i]);
                     });
    }
  };

  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  if (lane.role == Role::kClient) {
    round([&](Generator& vole, Place) { vole.client_choose(lane, *common_); });
    round([&](Generator& vole, Place) { vole.client_request(lane); });
    round([&](Generator& vole, Place at) {
      vole.client_wait(lane, &result_.vectors[at.feature * shape_.rows + at.first_row], at.rows);
    });
    each([&](Generator& vole, Place at) {
      add_up(at, vole.client_finish(lane, *common_, at.rows));
    });
    return;
  }
  const auto scalars = [&](Place at) { return weights_ + at.feature * columns; };
  round([&](Generator& vole, Place at) { vole.server_choose(lane, scalars(at)); });
  round([&](Generator& vole, Place) { vole.server_wait(lane); });
  round([&](Generator& vole, Place at) {
    add_up(at, vole.server_reply(lane, *common_, scalars(at), at.rows));
  });
}

}  // namespace obliq
