// Must agree bit for bit with ../engine/reference/sharing.py, which documents the algorithm.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <queue>

#include "bytecode.hpp"

namespace forestcoll {

constexpr double kNever = std::numeric_limits<double>::infinity();

template <class T>
using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<T>>;

class FairSharing {
 public:
  explicit FairSharing(const Bytecode& bytecode)
      : bytecode_(bytecode),
        flows_(bytecode.paths.size()),
        components_(bytecode.paths.size()),
        room_(bytecode.capacities.size()),
        demand_(bytecode.capacities.size()),
        share_(bytecode.capacities.size()),
        least_(bytecode.capacities.size()) {}

  void start(double now, int path, double size, int thread) {
    Component& component = components_[bytecode_.components[path]];
    advance(now, component);
    Flows& flows = flows_[path];
    if (flows.ends.empty()) {
      component.busy.push_back(path);
      flows.progress = 0;
    }
    flows.ends.emplace(flows.progress + size, thread);
  }

  template <class Over>
  void finish(double now, int number, Over over) {
    Component& component = components_[number];
    advance(now, component);
    std::size_t kept = 0;
    for (int path : component.busy) {
      auto& [ends, progress, rate] = flows_[path];
      for (; !ends.empty() && ends.top().first <= progress + rate / 2; ends.pop())
        over(ends.top().second);
      if (!ends.empty()) component.busy[kept++] = path;
    }
    component.busy.resize(kept);
  }

  double reshare(int number) {
    const Component& component = components_[number];
    fill(component.busy);
    double left = kNever;
    for (int path : component.busy) {
      const auto& [ends, progress, rate] = flows_[path];
      left = std::min(left, (ends.top().first - progress) / rate);
    }
    return component.clock + std::max(std::ceil(left - 0.25), 1.0);
  }

 private:
  struct Flows {
    MinHeap<std::pair<double, int>> ends;
    double progress = 0, rate = 0;
  };
  struct Component {
    std::vector<int> busy;
    double clock = 0;
  };

  void advance(double now, Component& component) {
    if (double elapsed = now - component.clock) {
      component.clock = now;
      for (int path : component.busy) flows_[path].progress += flows_[path].rate * elapsed;
    }
  }

  template <class Use>
  void for_each_use(int path, Use use) const {
    const Path& route = bytecode_.paths[path];
    double flows = double(flows_[path].ends.size());
    for (std::size_t i = 0; i < route.links.size(); ++i)
      use(route.links[i], flows * route.weights[i]);
  }

  void fill(const std::vector<int>& busy) {
    rising_ = busy;
    for (int path : rising_)
      for_each_use(path, [&](int link, double weight) {
        if (!demand_[link]) links_.push_back(link);
        room_[link] = bytecode_.capacities[link];
        demand_[link] += weight;
      });
    while (!rising_.empty()) {
      for (int link : links_) least_[link] = share_[link] = room_[link] / demand_[link];
      for (int path : rising_) {
        const Path& route = bytecode_.paths[path];
        double rate = route.max_rate;
        for (int link : route.links) rate = std::min(rate, share_[link]);
        for (int link : route.links) least_[link] = std::min(least_[link], rate);
        flows_[path].rate = rate;
      }
      std::size_t kept = 0;
      for (int path : rising_) {
        double rate = flows_[path].rate;
        bool is_final = rate == bytecode_.paths[path].max_rate;
        for (int link : bytecode_.paths[path].links)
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

  const Bytecode& bytecode_;
  std::vector<Flows> flows_;
  std::vector<Component> components_;
  std::vector<double> room_, demand_, share_, least_;
  std::vector<int> rising_, links_;
};

}  // namespace forestcoll
