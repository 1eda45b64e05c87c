// The twin of ../twins/sharing.py, which documents the algorithm.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <queue>

#include "tape.hpp"

namespace forestcoll {

constexpr double kNever = std::numeric_limits<double>::infinity();

template <class T>
using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<T>>;

class Sharing {
 public:
  explicit Sharing(const Tape& tape)
      : tape_(tape),
        flows_(tape.paths.size()),
        pools_(tape.paths.size()),
        room_(tape.capacities.size()),
        demand_(tape.capacities.size()),
        share_(tape.capacities.size()),
        least_(tape.capacities.size()) {}

  void start(double now, int path, double size, int strand) {
    Pool& pool = pools_[tape_.pools[path]];
    advance(now, pool);
    Flows& flows = flows_[path];
    if (flows.marks.empty()) {
      pool.busy.push_back(path);
      flows.odometer = 0;
    }
    flows.marks.emplace(flows.odometer + size, strand);
  }

  template <class Over>
  void finish(double now, int number, Over over) {
    Pool& pool = pools_[number];
    advance(now, pool);
    std::size_t kept = 0;
    for (int path : pool.busy) {
      auto& [marks, odometer, rate] = flows_[path];
      for (; !marks.empty() && marks.top().first <= odometer + rate / 2; marks.pop())
        over(marks.top().second);
      if (!marks.empty()) pool.busy[kept++] = path;
    }
    pool.busy.resize(kept);
  }

  double reshare(int number) {
    const Pool& pool = pools_[number];
    fill(pool.busy);
    double left = kNever;
    for (int path : pool.busy) {
      const auto& [marks, odometer, rate] = flows_[path];
      left = std::min(left, (marks.top().first - odometer) / rate);
    }
    return pool.clock + std::max(std::ceil(left - 0.25), 1.0);
  }

 private:
  struct Flows {
    MinHeap<std::pair<double, int>> marks;
    double odometer = 0, rate = 0;
  };
  struct Pool {
    std::vector<int> busy;
    double clock = 0;
  };

  void advance(double now, Pool& pool) {
    if (double elapsed = now - pool.clock) {
      pool.clock = now;
      for (int path : pool.busy) flows_[path].odometer += flows_[path].rate * elapsed;
    }
  }

  template <class Use>
  void for_each_use(int path, Use use) const {
    const Path& route = tape_.paths[path];
    double flows = double(flows_[path].marks.size());
    for (std::size_t i = 0; i < route.links.size(); ++i)
      use(route.links[i], flows * route.weights[i]);
  }

  void fill(const std::vector<int>& busy) {
    rising_ = busy;
    for (int path : rising_)
      for_each_use(path, [&](int link, double weight) {
        if (!demand_[link]) links_.push_back(link);
        room_[link] = tape_.capacities[link];
        demand_[link] += weight;
      });
    while (!rising_.empty()) {
      for (int link : links_) least_[link] = share_[link] = room_[link] / demand_[link];
      for (int path : rising_) {
        const Path& route = tape_.paths[path];
        double rate = route.most;
        for (int link : route.links) rate = std::min(rate, share_[link]);
        for (int link : route.links) least_[link] = std::min(least_[link], rate);
        flows_[path].rate = rate;
      }
      std::size_t kept = 0;
      for (int path : rising_) {
        double rate = flows_[path].rate;
        bool is_final = rate == tape_.paths[path].most;
        for (int link : tape_.paths[path].links)
          is_final |= share_[link] <= least_[link] * (1 + 1e-9);
        if (!is_final) {
          rising_[kept++] = path;
          continue;
        }
        for_each_use(path, [&](int link, double weight) {
          room_[link] -= weight * rate;
          demand_[link] -= weight;
        });
      }
      rising_.resize(kept);
    }
    for (int link : links_) demand_[link] = 0;
    links_.clear();
  }

  const Tape& tape_;
  std::vector<Flows> flows_;
  std::vector<Pool> pools_;
  std::vector<double> room_, demand_, share_, least_;
  std::vector<int> rising_, links_;
};

}  // namespace forestcoll
