#include "base/budget.h"

#include <algorithm>
#include <tuple>

namespace obliq {
namespace {

bool is_online(const Budget::Claim& claim) { return claim.priority == Priority::kOnline; }

bool is_overdue(const Budget::Claim& claim, Budget::Time now) {
  return claim.cores == 0 && now >= claim.served + Budget::kLongestPause;
}

}  // namespace

void Budget::open(Claim& claim, Time now) {
  claim.served = now;
  if (!is_online(claim)) return;
  claim.favoured_until = now + kFirstCredit;
  online_.push_back(&claim);
}

void Budget::close(Claim& claim) { std::erase(online_, &claim); }

Budget::Request* Budget::grant(Time now) {
  Request* request = used_ < limit_ ? first_in_line(now) : nullptr;
  if (request == nullptr) return nullptr;
  if (rank(*request, now) >= Rank::kOffline && used_offline_ >= offline_limit(now)) return nullptr;
  Claim& claim = *request->claim;
  if (!is_online(claim)) {
    if (is_overdue(claim, now)) claim.favoured_until = now + kSlice;
    ++used_offline_;
  }
  if (claim.cores++ == 0) claim.served = claim.busy_since = now;
  --request->wanted;
  ++used_;
  return request;
}

void Budget::give_back(Claim& claim, Time now) {
  --used_;
  --claim.cores;
  claim.served = now;
  if (!is_online(claim)) {
    --used_offline_;
  } else if (claim.cores == 0) {
    const auto unspent = std::max(claim.favoured_until, claim.busy_since) - claim.busy_since;
    const auto earned = kCreditPerTimeComputed * (now - claim.busy_since);
    claim.favoured_until = now + std::min<Clock::duration>(unspent + earned, kMostCredit);
  }
}

bool Budget::must_yield(const Claim& claim, bool helper, Time since, Time now) const {
  const Rank own = rank(claim, helper, claim.cores - 1, now);
  if (used_ > limit_ || (own >= Rank::kOffline && used_offline_ > offline_limit(now))) return true;
  const Request* next = first_in_line(now);
  if (next == nullptr) return false;
  if (const Rank theirs = rank(*next, now); theirs != own) return theirs < own;
  return next->claim->cores < claim.cores && now >= since + kSlice;
}

Budget::Request* Budget::held_back() const {
  if (used_ >= limit_) return nullptr;
  const auto found = std::ranges::find_if(
      requests_, [](const Request* request) { return !request->helper && request->wanted > 0; });
  return found == requests_.end() ? nullptr : *found;
}

Budget::Time Budget::next_change(Time now) const {
  Time first = now + kLongestPause;
  const auto consider = [&](Time time) { first = time > now ? std::min(first, time) : first; };
  for (const Claim* claim : online_) consider(claim->favoured_until);
  for (const Request* request : requests_) consider(request->claim->served + kLongestPause);
  return first;
}

Budget::Rank Budget::rank(const Claim& claim, bool helper, size_t other_cores, Time now) {
  if (is_online(claim)) return helper ? Rank::kOnlineHelper : Rank::kUrgent;
  if (helper) return Rank::kOfflineHelper;
  const bool in_slice = other_cores == 0 && now < claim.favoured_until;
  return in_slice || is_overdue(claim, now) ? Rank::kUrgent : Rank::kOffline;
}

Budget::Rank Budget::rank(const Request& request, Time now) {
  return rank(*request.claim, request.helper, request.claim->cores, now);
}

// Phases take turns, not threads: one with many lanes does not crowd out one with few.
Budget::Request* Budget::first_in_line(Time now) const {
  const auto place = [&](const Request* request) {
    return std::tuple(rank(*request, now), request->claim->cores, request->claim->served);
  };
  Request* first = nullptr;
  for (Request* request : requests_) {
    if (request->wanted > 0 && (first == nullptr || place(request) < place(first))) first = request;
  }
  return first;
}

size_t Budget::offline_limit(Time now) const {
  const auto reserving = std::ranges::count_if(
      online_, [&](const Claim* claim) { return claim->cores > 0 || now < claim->favoured_until; });
  return limit_ - std::min(limit_, kReservedCores * static_cast<size_t>(reserving));
}

}  // namespace obliq
