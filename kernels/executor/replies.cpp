#include "executor/replies.h"

#include <cstring>

namespace obliq {

transport::Traffic Replies::traffic(const Schedule& schedule) {
  size_t bytes = 0;
  for (const size_t size : schedule.standing_bytes()) bytes += size > 0 ? sizeof(Block) + size : 0;
  if (bytes == 0) return {};
  return {bytes + 2 * transport::kExchangeOverhead, 2};
}

void Replies::send(Flight& flight, const Schedule& schedule, std::span<const std::any> encoded) {
  if (traffic(schedule).bytes == 0) return;
  std::vector<const rlwe::StandingReply*> unsent;
  for (const std::any& entry : encoded) {
    const auto* product = std::any_cast<std::shared_ptr<const rlwe::StandingProduct>>(&entry);
    if (product == nullptr) continue;
    const rlwe::StandingReply& reply = (*product)->reply();
    std::memcpy(flight.append(sizeof(Block)), &reply.seed, sizeof(Block));
    if (moved_.try_emplace({reply.seed[0], reply.seed[1], reply.pages.size()}).second) {
      unsent.push_back(&reply);
    }
  }
  flight.exchange();
  for (const rlwe::StandingReply* reply : unsent) {
    std::copy_n(reply->pages.data(), reply->pages.size(), flight.append(reply->pages.size()));
  }
  flight.exchange();
}

std::vector<std::any> Replies::receive(Flight& flight, const Schedule& schedule) {
  const std::vector<size_t> sizes = schedule.standing_bytes();
  std::vector<std::any> found(sizes.size());
  if (traffic(schedule).bytes == 0) return found;
  for (const size_t size : sizes) flight.expect_bytes(size > 0 ? sizeof(Block) : 0);
  flight.exchange();
  std::vector<rlwe::StandingReply*> awaited;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) continue;
    Block seed{};
    std::memcpy(&seed, flight.next(sizeof seed), sizeof seed);
    auto& known = moved_[{seed[0], seed[1], sizes[i]}];
    if (!known) {
      auto reply =
          std::make_shared<rlwe::StandingReply>(rlwe::StandingReply{seed, Bytes(sizes[i])});
      awaited.push_back(reply.get());
      flight.expect_bytes(sizes[i]);
      known = std::move(reply);
    }
    found[i] = known;
  }
  flight.exchange();
  for (rlwe::StandingReply* reply : awaited) {
    std::copy_n(flight.next(reply->pages.size()), reply->pages.size(), reply->pages.data());
  }
  return found;
}

}  // namespace obliq
