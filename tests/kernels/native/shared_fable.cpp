// The steps of a lookup at shared ids, and what a curious client sees inside them.
#include <numeric>
#include <random>
#include <set>

#include "base/parameters.h"
#include "correlations/shuffle.h"
#include "parties.h"
#include "protocols/batch_pir.h"
#include "protocols/deduplication.h"
#include "protocols/shared_cipher.h"
#include "support.h"

namespace obliq::test {
namespace {

using rlwe::Selection;
constexpr size_t kDegree = Selection::kDegree;

void finish(Task task, Flight& flight) {
  while (!task.advance()) flight.exchange();
}

std::vector<u128> encrypt_range(Cipher::Kind kind, std::span<const u128> keys, u64 first,
                                size_t count) {
  std::vector<u64> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  std::vector<u128> blocks(count);
  Cipher::of(kind).encrypt(keys, numbers, blocks);
  return blocks;
}

// Makes what declare(needs) asks for, and then calls body(frame) in both parties.
template <class Declare, class Body>
auto with_stock(Declare declare, Body body) {
  return between_parties([&](Role role, auto stream) {
    transport::Channel channel(std::move(stream), kTimeout);
    channel.begin_phase(size_t{1} << 30);
    Flight flight(channel, 0);
    const ot::Seeds seeds(flight, role);
    Needs needs;
    declare(needs);
    std::atomic<double> progress;
    const std::span stock(&needs.correlations, 1);
    OfflineSchedule(stock, false).generate(stock, channel, seeds, 0, progress);
    Party party{role, {}, {}};
    Frame frame{party, &flight, {}, {}, std::move(needs.correlations)};
    return body(frame);
  });
}

TEST_CASE("a lookup at shared ids gives the simulator's rows") {
  Sketch s;
  for (const auto [count, oprf] : {std::array<i64, 2>{1, 0}, {11, 1}}) {
    const auto ids = static_cast<size_t>(count);
    s.show("fable_shared", {s.shared(ids)}, {{3 * ids, 20}},
           {{"weight", s.weight(36)},
            {"rows", {12}},
            {"columns", {3}},
            {"bits", {16}},
            {"id_bits", {4}},
            {"oprf", {oprf}},
            {"buckets", {100}},
            {"steps", {2}},
            {"candidates", {5}},
            {"width", {16}}});
  }
  s.check();
}

TEST_CASE("the network sorts every list of bits, and so every list") {
  size_t unsorted = 0;
  for (size_t length = 1; length <= 13; ++length) {
    const auto layers = sorting_network(length);
    for (u32 list = 0; list >> length == 0; ++list) {
      u32 bits = list;
      for (const NetworkLayer& layer : layers) {
        for (size_t pair = 0; pair < layer.pairs; ++pair) {
          const u32 swap = (bits >> layer.low(pair)) & ~(bits >> layer.high(pair)) & 1;
          bits ^= swap << layer.low(pair) | swap << layer.high(pair);
        }
      }
      unsorted += bits != (low_mask(length) ^ low_mask(length - std::popcount(list)));
    }
  }
  CHECK(unsorted == 0);
}

TEST_CASE("the switches make every permutation of a few rows, and random ones of more") {
  const auto is_routed = [](const std::vector<u32>& targets) {
    std::vector<u32> rows = targets;
    const auto settings = switch_settings(targets);
    const auto layers = switching_network(rows.size());
    for (size_t level = 0; level < layers.size(); ++level) {
      const NetworkLayer& layer = layers[level];
      for (size_t pair = 0; pair < layer.pairs; ++pair) {
        if (settings[level][pair] == 1) std::swap(rows[layer.low(pair)], rows[layer.high(pair)]);
      }
    }
    return std::ranges::is_sorted(rows);
  };
  std::mt19937 random(1);
  size_t wrong = 0;
  for (size_t length = 1; length <= 300; ++length) {
    std::vector<u32> targets(length);
    std::iota(targets.begin(), targets.end(), 0);
    while (length <= 7 && std::ranges::next_permutation(targets).found)
      wrong += !is_routed(targets);
    std::ranges::shuffle(targets, random);
    wrong += !is_routed(targets);
  }
  CHECK(wrong == 0);
}

TEST_CASE("a cipher on shares is the cipher") {
  constexpr size_t kCount = 64;
  constexpr u64 kFirst = 0xfedc'ba98'7654'3210;
  const auto masks = random_values<u128>(kCount, 1);
  for (const auto kind : {Cipher::Kind::kAes, Cipher::Kind::kLowMc}) {
    const SharedCipher shared(Cipher::of(kind), kCount);
    const auto keys = Cipher::of(kind).whitened_keys(Block{3, 4}, Block{5, 6});
    const auto shares = with_stock([&](Needs& needs) { shared.declare(needs); },
                                   [&](Frame& frame) {
                                     std::vector<u128> states = masks;
                                     for (size_t i = 0; frame.is_client() && i < kCount; ++i)
                                       states[i] ^= kFirst + i;
                                     const auto own = [&](size_t, unsigned at) {
                                       return frame.is_client() ? 0 : keys[at];
                                     };
                                     finish(shared.run(frame, states, own), *frame.flight);
                                     return states;
                                   });
    const auto expected = encrypt_range(kind, keys, kFirst, kCount);
    size_t wrong = 0;
    for (size_t i = 0; i < kCount; ++i)
      wrong += (shares.client[i] ^ shares.server[i]) != expected[i];
    CHECK(wrong == 0);
  }
}

TEST_CASE("LowMC has its designers' S-box, and hashes counters evenly") {
  const Cipher& cipher = Cipher::of(Cipher::Kind::kLowMc);
  CHECK(cipher.sbox == std::vector<u8>{0, 1, 3, 6, 7, 4, 5, 2});
  const auto hashes = encrypt_range(Cipher::Kind::kLowMc, cipher.round_keys(Block{}), 0, 4096);
  for (unsigned bit = 0; bit < 128; ++bit) {
    const auto is_set = [=](u128 hash) { return ((hash >> bit) & 1) == 1; };
    CHECK(plausible(std::ranges::count_if(hashes, is_set), 2048));
  }
}

TEST_CASE("the OPRF gets distinct rows and dummies, whatever the ids") {
  constexpr size_t kCount = 21;
  constexpr size_t kRows = 40;
  constexpr unsigned kBits = 6;
  const Deduplication deduplication(kCount, kRows, kBits, false);
  const auto masks = random_values<u64>(kCount, 2);
  // All equal, distinct, partly beyond the table, and equal but for bits that do not count.
  for (const u64 spacing : {0, 1, 3, 1 << kBits}) {
    const auto shares = with_stock([&](Needs& needs) { deduplication.declare(needs); },
                                   [&](Frame& frame) {
                                     Words ids = Words::copy_of(masks.data(), kCount);
                                     for (size_t i = 0; frame.is_client() && i < kCount; ++i) {
                                       ids[i] = 5 + i * spacing - masks[i];
                                     }
                                     Deduplication::Record record;
                                     finish(deduplication.run(frame, ids, record), *frame.flight);
                                     return ids;
                                   });
    std::set<u64> values;
    for (size_t i = 0; i < kCount; ++i) {
      values.insert((shares.client[i] + shares.server[i]) & low_mask(kBits + 1));
    }
    CHECK(values.size() == kCount);
    CHECK(*values.rbegin() < kRows + kCount);
  }
}

// The places that are opened would show the ids' order to a client that knew the first shuffle.
TEST_CASE("each move of the sort and of the expansion begins with the server's shuffle") {
  const Deduplication deduplication(21, 40, 6, false);
  Needs needs;
  deduplication.declare(needs);
  deduplication.declare_expansion(needs, 3, 16);
  std::string owners;
  for (const auto& item : needs.correlations.items()) {
    if (dynamic_cast<const RandomShuffle*>(item.get()) == nullptr) continue;
    // The owner is who chooses in the switches' OTs.
    owners += item->job_cost(0, 1).ots.client == 0 ? 's' : 'c';
  }
  CHECK(owners == "scscscsc");
}

// These tables overflow under one key in 26, so some batches need a second.
TEST_CASE("each batch has a key of its own, under which every row has a place") {
  constexpr size_t kBatches = 200;
  const Hashing hashing{Cipher::Kind::kAes, 17, 3, 1, 1, 8};
  const auto declare = [&](Needs& needs) {
    for (size_t batch = 0; batch < kBatches; ++batch) needs.correlations.add(BucketTables(hashing));
  };
  const auto made = with_stock(declare, [](Frame& frame) {
    std::vector<BucketTables> batches;
    while (batches.size() < kBatches) batches.push_back(frame.stock.take<BucketTables>());
    return batches;
  });
  CHECK(made.client[0].round_keys().empty());
  std::set<u128> keys;
  size_t placed = 0;
  for (const BucketTables& tables : made.server) {
    keys.insert(tables.round_keys()[0]);
    const auto hashes = encrypt_range(hashing.cipher, tables.round_keys(), 0, hashing.rows);
    for (u32 row = 0; row < hashing.rows; ++row) {
      const Homes positions = hashing.places(hashes[row]).positions;
      for (size_t part = 0; part < 3; ++part)
        placed += tables.rows_at(positions[part])[part] == row;
    }
  }
  CHECK(keys.size() == kBatches);
  CHECK(placed == kBatches * hashing.rows);
}

TEST_CASE("a key must suit the dummies too") {
  const Hashing hashing{Cipher::Kind::kAes, 1, 3, 1, 1, 1};
  const auto declare = [&](Needs& needs) { needs.correlations.add(BucketTables(hashing)); };
  CHECK_THROWS(with_stock(declare, [](Frame&) { return 0; }));
}

// The client picks the rows in order, and all shares are 0. Each party keeps what it receives.
TEST_CASE("a Shuffle hides the order from the server, and the rows from the client") {
  constexpr size_t kCount = 256;
  constexpr size_t kWidth = 16;
  std::vector<u32> picks(kCount);
  std::iota(picks.begin(), picks.end(), 0);
  const auto declare = [](Needs& needs) {
    needs.correlations.add(Shuffle(kCount, kCount, kWidth, 8));
  };
  const auto seen = with_stock(declare, [&](Frame& frame) {
    frame.stock.take<Shuffle>().send(*frame.flight, Words(kCount * kWidth, 0), picks);
    frame.flight->exchange();
    const size_t bytes = frame.is_client() ? kCount * kWidth : kCount;
    const u8* message = frame.flight->next(bytes);
    return std::vector<u8>(message, message + bytes);
  });
  CHECK(evenly_spread(seen.client, 256));
  // A random order rises at half of its places.
  size_t rises = 0;
  for (size_t i = 1; i < kCount; ++i) rises += seen.server[i] > seen.server[i - 1];
  CHECK((rises > 80 && rises < 176));
}

// The sort shows the client its destinations in this order.
TEST_CASE("the server's shuffle keeps each row whole, and has a random order") {
  constexpr size_t kCount = 256;
  const auto declare = [](Needs& needs) {
    needs.correlations.add(RandomShuffle(kCount, RowFormat({{1, 8}, {1, 40}}), Role::kServer));
  };
  const auto shares = with_stock(declare, [&](Frame& frame) {
    Words rows(2 * kCount, 0);
    for (size_t i = 0; frame.is_client() && i < 2 * kCount; ++i) rows[i] = i / 2 << (i % 2 * 32);
    auto shuffle = frame.stock.take<RandomShuffle>();
    shuffle.send(*frame.flight, rows);
    frame.flight->exchange();
    return std::move(shuffle).finish(*frame.flight, rows);
  });
  std::vector<u64> order;
  size_t torn = 0;
  size_t rises = 0;
  for (size_t i = 0; i < kCount; ++i) {
    const auto cell = [&](size_t at) { return shares.client[at] + shares.server[at]; };
    order.push_back(cell(2 * i) & low_mask(8));
    torn += (cell(2 * i + 1) & low_mask(40)) != order[i] << 32;
    rises += i > 0 && order[i] > order[i - 1];
  }
  CHECK(torn == 0);
  CHECK(std::set(order.begin(), order.end()).size() == kCount);
  CHECK((rises > 80 && rises < 176));
}

// The client stops after the PIR's reply, and decrypts all of it.
TEST_CASE("every candidate of a reply has a mask of its own") {
  constexpr size_t kCandidates = 16;
  constexpr size_t kRecord = 4;
  const Hashing hashing{Cipher::Kind::kAes, 100, 4, 64, 3, 2 * kCandidates};
  const BatchPir pir({hashing, 4, kRecord - 1, 16, kCandidates, 32, 16});
  const Selection selection({hashing.lanes(), 2, kCandidates * kRecord, 32, 16});
  const std::vector<i16> zeros(hashing.rows * (kRecord - 1));
  const std::vector<u32> first(hashing.lanes());
  const auto declare = [&](Needs& needs) {
    needs.correlations.add(BucketTables(hashing));
    pir.declare(needs);
  };
  const auto seen =
      with_stock(declare, [&](Frame& frame) {
        Flight& flight = *frame.flight;
        const auto tables = frame.stock.take<BucketTables>();
        if (!frame.is_client()) {
          Words slots;
          Task answer = pir.run(frame, {}, tables, {{zeros, {}}}, slots);
          for (int round = 0; round < 2 && !answer.advance(); ++round) flight.exchange();
          return std::vector<u32>{};
        }
        auto pads = frame.stock.take<ChoicePads>();
        pads.send(flight, first);
        const auto querier = selection.ask(first, flight.append(selection.request_bytes()));
        flight.exchange();
        flight.expect_bytes(selection.reply_bytes());
        flight.exchange();
        const auto masked = selection.read(querier, flight.next(selection.reply_bytes()));
        std::vector<u32> values(masked.data(), masked.data() + masked.size());
        for (size_t lane = 0; lane < hashing.lanes(); ++lane) {
          for (size_t i = 0; i < kRecord; ++i) {
            u32& chosen = values[lane * kCandidates * kRecord + i];
            chosen = (chosen + selection.prime() - pads.chosen(lane)[i]) % selection.prime();
          }
        }
        return values;
      }).client;

  // Nearly all slots are empty, so a mask that is missing or shared makes values recur.
  CHECK(evenly_spread(seen, selection.prime()));
  const std::set<u32> distinct(seen.begin(), seen.end());
  const double prime = selection.prime();
  const double repeats =
      seen.size() + prime * std::expm1(-static_cast<double>(seen.size()) / prime);
  CHECK(plausible(seen.size() - distinct.size(), repeats));
}

TEST_CASE("the noise of a reply is the flood's, for any table") {
  const Selection::Shape shape{kDegree, 3, 1, 1, 20};
  const Selection selection(shape);
  double step = 1.0 / selection.prime();
  for (const u32 prime : selection.moduli().primes) step *= prime;
  const double flood = std::ldexp(1, static_cast<int>(selection.flood_bits()));
  const double own_noise = parameters::kNoiseDeviations * selection.prime() / 2 *
                           std::sqrt(parameters::kNoiseCoins / 2.0 * kDegree * shape.steps);
  CHECK(flood >= std::ldexp(own_noise * kDegree, parameters::kStatisticalBits));

  const auto masks = random_residues(kDegree, selection.prime(), 3);
  const auto wanted = random_residues(kDegree, shape.steps, 4);
  for (const u32 bound : {1U, selection.prime()}) {
    const auto table = random_residues(shape.steps * kDegree, bound, 5);
    Bytes request(selection.request_bytes());
    Bytes reply(selection.reply_bytes());
    const auto querier = selection.ask(wanted, request.data());
    const auto fill = [&](const Selection::Tile&, size_t at, u32* slots) {
      std::copy_n(&table[at * kDegree], kDegree, slots);
    };
    selection.answer(request.data(), fill, Buffer<u32>::copy_of(masks.data(), kDegree),
                     reply.data());

    const Buffer<u32> values = selection.read(querier, reply.data());
    const Words fractions = selection.decrypt(querier, reply.data(), 0);
    size_t wrong = 0;
    double squares = 0;
    for (size_t i = 0; i < kDegree; ++i) {
      wrong += values[i] != (table[wanted[i] * kDegree + i] + masks[i]) % selection.prime();
      squares += std::pow(std::ldexp(static_cast<i64>(fractions[i] * selection.prime()), -64), 2);
    }
    CHECK(wrong == 0);
    // Rounding c0 adds a sixteenth of a step at most. The sample errs by 0.5%.
    const double expected = std::sqrt((std::pow(flood / step, 2) + 1.0 / 256) / 3);
    CHECK(std::abs(std::sqrt(squares / kDegree) / expected - 1) < 0.06);
  }
}

// Switching the modulus would hide low bits that are not random, so this looks before it.
TEST_CASE("every bit of the flood is random") {
  const Selection selection({1, 1, 1, 1, 16});
  const auto& primes = selection.moduli().primes;
  const Buffer<u32> residues = selection.flood();
  std::vector<size_t> ones(selection.flood_bits() + 2);
  for (size_t i = 0; i < kDegree; ++i) {
    u128 value = 0;
    u128 modulus = 1;
    for (size_t index = 0; index < primes.size(); ++index) {
      const u32 prime = primes[index];
      const u128 shifted = (u128{1} << selection.flood_bits()) + residues[index * kDegree + i];
      const auto missing = static_cast<u64>((shifted + prime - value % prime) % prime);
      value +=
          modulus * rlwe::product_mod(missing, rlwe::inverse_mod(modulus % prime, prime), prime);
      modulus *= prime;
    }
    for (size_t bit = 0; bit < ones.size(); ++bit) ones[bit] += (value >> bit) & 1;
  }
  CHECK(ones.back() == 0);
  ones.pop_back();
  CHECK(std::ranges::all_of(ones, [](size_t count) { return plausible(count, kDegree / 2.0); }));
}

}  // namespace
}  // namespace obliq::test
