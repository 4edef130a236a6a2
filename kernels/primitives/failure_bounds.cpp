#include "primitives/failure_bounds.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

namespace obliq::failure {
namespace {

// The sums take time and memory for each item and place, and no sensible table has more.
constexpr size_t kMostPlaces = size_t{1} << 22;

// There are n! [x^n] (e^x - 1 - x)^j ways to hit each of j places twice or more in n throws. Any x
// gives a bound on that coefficient, and this one is the best for three throws a place.
constexpr double kSaddle = 2.149;

double log_coefficient(size_t k) {
  static const double each_place = std::log(std::exp(kSaddle) - 1 - kSaddle);
  static const double each_item = 3 * std::log(kSaddle);
  return static_cast<double>(k - 1) * each_place - static_cast<double>(k) * each_item;
}

std::vector<double> log_factorials(size_t last) {
  std::vector<double> logs(last + 1);
  for (size_t n = 2; n <= last; ++n) logs[n] = logs[n - 1] + std::log(static_cast<double>(n));
  return logs;
}

// `log_chance(k, log factorials)` is for k given items to lie within k - 1 given places.
template <class Chance>
double union_bound(size_t items, size_t places, Chance log_chance) {
  if (items > places) return 1;
  if (items <= 3) return 0;
  if (places > kMostPlaces) return 1;
  const std::vector<double> logs = log_factorials(std::max(3 * items, places));
  double sum = 0;
  for (size_t k = 4; k <= items; ++k) {
    const double sets = logs[items] - logs[k] - logs[items - k];
    const double homes = logs[places] - logs[k - 1] - logs[places - k + 1];
    sum += std::exp(std::min(sets + homes + log_chance(k, logs), 0.0));
  }
  return std::min(sum, 1.0);
}

}  // namespace

double distinct_homes(size_t items, size_t places) {
  const auto count = static_cast<double>(places);
  const double log_triples = std::log(count * (count - 1) * (count - 2));
  return union_bound(items, places, [=](size_t k, const std::vector<double>& logs) {
    const double anyhow = static_cast<double>(k) * (logs[k - 1] - logs[k - 4]);
    const double twice = logs[3 * k] + log_coefficient(k);
    return std::min(anyhow, twice) - static_cast<double>(k) * log_triples;
  });
}

double parted_homes(size_t items, size_t positions) {
  const double log_positions = std::log(static_cast<double>(positions));
  return union_bound(items, 3 * positions, [=](size_t k, const std::vector<double>& logs) {
    const auto throws = static_cast<double>(3 * k);
    const double anyhow = throws * std::log(static_cast<double>(k - 1) / 3);
    const double twice = 3 * logs[k] + log_coefficient(k);
    return std::min(anyhow, twice) - throws * log_positions;
  });
}

size_t largest_load(size_t items, double chance, double failure) {
  const double mean = static_cast<double>(items) * chance;
  const auto is_likely = [=](size_t count) {
    const auto load = static_cast<double>(count);
    return load - mean + load * std::log(mean / load) > std::log(failure);
  };
  const auto loads = std::views::iota(std::min(static_cast<size_t>(std::ceil(mean)), items), items);
  const auto first_rare = std::ranges::partition_point(loads, is_likely);
  return first_rare == loads.end() ? items : *first_rare;
}

}  // namespace obliq::failure
