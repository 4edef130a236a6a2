// The oblivious memory, in both of its modes.
#include "active/memory.h"

#include "active/aes_circuit.h"
#include "parties.h"

namespace obliq::test {
namespace {

// A label is the bit itself.
struct PlainGates : active::Gates {
  Block label(const active::Wire& wire) const override { return wire.active; }
  Block one() const override { return Block{1, 0}; }
  active::Row conjoin(const active::Row& a, const active::Row& b, size_t count) override {
    active::Row product = a;
    for (size_t i = 0; i < count; ++i) product.labels[i] &= b.labels[i];
    ++rows;
    return product;
  }
  size_t rows = 0;
};

u64 plain_product(u64 a, u64 b) {
  u64 product = 0;
  for (; a != 0; a >>= 1, b = b << 1 ^ (spread(b >> 63) & 0x1b)) product ^= b & spread(a);
  return product;
}

}  // namespace

TEST_CASE("a dot product in GF(2^64) is the schoolbook one") {
  const auto factors = random_values<Block>(23, 1);
  const auto values = random_values<Block>(23, 2);
  Block expected{};
  for (size_t i = 0; i < values.size(); ++i) {
    expected ^= Block{plain_product(factors[i][0], values[i][0] & 1),
                      plain_product(factors[i][0], values[i][1])};
  }
  on_each_instruction_set([&] {
    CHECK(same(simd::kernels().field_dot(factors.data(), values.data(), active::kShareOfBit, 23),
               expected));
  });
}

TEST_CASE("accesses at known indices give the simulator's rows") {
  constexpr size_t kCount = 6;
  Sketch s;
  for (const auto [length, width] : {std::array<i64, 2>{2, 3}, {1024, 1}}) {
    const auto size = static_cast<size_t>(2 * length * width);
    const Register rows{kCount * width, 64};
    Sketch::Attributes shape{{"batch", {2}}, {"length", {length}}, {"width", {width}}};
    const size_t array = s.shared(size);
    const size_t indices = s.input(kCount);
    const size_t changes = s.emit("keep_last", {indices, s.shared(rows.size)}, {rows},
                                  {{"batch", {2}}, {"bits", {1}}});
    s.show("scatter", {array, indices, changes}, {{size, 64}}, shape);
    Sketch::Attributes hashed = shape;
    hashed["buckets"] = {100};
    s.show("scatter", {array, indices, changes}, {{size, 64}}, hashed);
    Sketch::Attributes one_way = shape;
    one_way["to_client"] = {1};
    const size_t copy = s.emit("refresh", {array}, {{size, 64}, {4, 64}}, one_way);
    s.show("pick", {copy, indices, copy + 1}, {rows}, shape);
  }
  s.check();
}

TEST_CASE("a corrected hash is the circular one, corrected at odd inputs") {
  const auto in = random_values<Block>(45, 3);
  const simd::AesKey key = expand_key(Block{4, 5});
  const Block correction{6, 7};
  on_each_instruction_set([&] {
    std::vector<Block> plain(in.size());
    std::vector<Block> left = in;
    std::vector<Block> right(in.size());
    simd::kernels().circular_hash(key, in.data(), plain.data(), in.size());
    simd::kernels().corrected_hash(key, left.data(), correction, left.data(), right.data(), 45);
    for (size_t i = 0; i < in.size(); ++i) {
      CHECK(same(left[i], plain[i] ^ select_block(in[i][0], correction)));
      CHECK(same(right[i], left[i] ^ in[i]));
    }
  });
}

TEST_CASE("each block of a long payload hashes the leaf under a key of its own") {
  const Block seed{0x500, 2};
  const Block leaf{3, 4};
  const PointTree tree(Block{1, 0}, seed, 3);
  for (const u64 number : {0, 1, 2}) {
    Block block{};
    Block expected{};
    tree.payload_blocks(&leaf, number, &block, 1);
    simd::kernels().circular_hash(expand_key(Block{0x503 + number, 2}), &leaf, &expected, 1);
    CHECK(same(block, expected));
  }
}

TEST_CASE("the S-box circuit has 36 ANDs, and maps 0x53 as the standard says") {
  PlainGates gates;
  active::AesState state;
  for (u64 bit = 0; bit < 8; ++bit) state[bit] = active::Row::of(Block{0x53U >> bit & 1, 0});
  const active::SboxCircuit sbox;
  std::vector<active::Row> rows(sbox.size());
  sbox.apply(gates, state, rows.data());
  u64 image = 0x63;
  for (u64 bit = 0; bit < 8; ++bit) image ^= state[bit].labels[0][0] << bit;
  CHECK(image == 0xed);
  CHECK(gates.rows == 36);
}

TEST_CASE("reads, writes and marks match the simulator") {
  for (const size_t length : {4, 4096}) {
    Sketch s;
    const Sketch::Attributes sizes{
        {"batch", {2}}, {"length", {static_cast<i64>(length)}}, {"width", {3}}};
    const size_t arrays = s.shared(6 * length);
    const size_t indices = s.shared(4);
    const size_t copy = s.emit("refresh", {arrays}, {{6 * length, 50}, {4, 64}}, sizes);
    s.show("read", {copy, indices, copy + 1}, {{12, 50}}, sizes);
    s.show("write", {arrays, indices, s.shared(12)}, {{6 * length, 64}}, sizes);
    s.show("mark", {indices}, {{4 * length, 1}}, {{"length", sizes.at("length")}});
    s.check();
  }
}

TEST_CASE("the actively secure memory reads what was written") {
  const auto read = between_parties([](Role role, auto stream) {
    active::MemoryParty party(std::move(stream), role, kTimeout);
    party.setup();
    // Each offset cancels the value read before, so all accesses go to row 4000.
    const bool client = role == Role::kClient;
    const std::vector<u64> offsets{4000, 4000, 4000 ^ 11};
    const std::vector<u64> values{11, 22, 33};
    const std::vector<u64> zeros(3);
    return party.run({client ? offsets : zeros, client ? zeros : values, 12, 8, 2});
  });
  CHECK(read.client == std::vector<u64>{0, 11, 22});
  CHECK(read.server.empty());
}

}  // namespace obliq::test
