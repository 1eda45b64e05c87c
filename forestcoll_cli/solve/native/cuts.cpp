#include <algorithm>

#include "kernels.hpp"

namespace forestcoll {
namespace {

// Arc 2i is the i-th arc and arc 2i + 1 its reverse.
class Residual {
 public:
  Residual(const Indices& tails, const Indices& heads, const Amounts& capacities, Amounts supplies)
      : supply_(std::move(supplies)),
        arcs_into_(supply_.size()),
        distance_(supply_.size(), kUnseen),
        next_arc_(supply_.size()) {
    for (std::size_t i = 0; i < tails.size(); ++i) {
      if (!capacities[i]) continue;
      arcs_into_[heads[i]].push_back(tail_.size());
      arcs_into_[tails[i]].push_back(tail_.size() + 1);
      tail_.insert(tail_.end(), {tails[i], heads[i]});
      left_.insert(left_.end(), {capacities[i], 0});
    }
  }

  Amount fill(int sink, Amount demand) {
    Amount lacking = demand;
    while (lacking && search(sink, lacking)) lacking -= pull(sink, lacking);
    supply_[sink] = kEndless;
    return lacking;
  }

  Indices visited;

 private:
  static constexpr Amount kEndless = Amount{1} << 62;
  static constexpr int kUnseen = -1;

  bool search(int sink, Amount lacking) {
    for (const int node : visited) distance_[node] = kUnseen;
    visited.clear();
    const auto visit = [&](int node, int distance) {
      visited.push_back(node);
      distance_[node] = distance;
      next_arc_[node] = 0;
    };
    visit(sink, 0);
    Amount found = std::min(supply_[sink], lacking);
    for (std::size_t i = 0; i < visited.size() && found < lacking; ++i) {
      const int node = visited[i];
      for (const int arc : arcs_into_[node]) {
        const int tail = tail_[arc];
        if (!left_[arc] || distance_[tail] != kUnseen) continue;
        visit(tail, distance_[node] + 1);
        found += std::min(supply_[tail], left_[arc]);
        if (found >= lacking) break;
      }
    }
    return found > 0;
  }

  Amount pull(int sink, Amount lacking) {
    Amount pulled = 0;
    Indices path;
    for (int node = sink; pulled < lacking;) {
      if (supply_[node]) {
        Amount amount = std::min(supply_[node], lacking - pulled);
        for (const int arc : path) amount = std::min(amount, left_[arc]);
        for (const int arc : path) left_[arc] -= amount, left_[arc ^ 1] += amount;
        if (supply_[node] != kEndless) supply_[node] -= amount;
        pulled += amount;
        path.erase(std::find_if(path.begin(), path.end(), [&](int arc) { return !left_[arc]; }),
                   path.end());
      } else if (const int arc = next_arc(node); arc >= 0) {
        path.push_back(arc);
      } else if (path.empty()) {
        break;
      } else {
        distance_[node] = kUnseen;
        path.pop_back();
      }
      node = path.empty() ? sink : tail_[path.back()];
    }
    return pulled;
  }

  int next_arc(int node) {
    const Indices& arcs = arcs_into_[node];
    for (int& i = next_arc_[node]; i < static_cast<int>(arcs.size()); ++i)
      if (left_[arcs[i]] && distance_[tail_[arcs[i]]] == distance_[node] + 1) return arcs[i];
    return -1;
  }

  Amounts supply_, left_;
  std::vector<Indices> arcs_into_;
  Indices tail_, distance_, next_arc_;
};

}  // namespace

std::vector<std::pair<Amount, Indices>> violated_cuts(
    const Indices& tails, const Indices& heads, const Amounts& capacities, Amounts supplies,
    const Indices& sinks, Amount demand, std::size_t most) {
  Residual residual(tails, heads, capacities, std::move(supplies));
  std::vector<std::pair<Amount, Indices>> worst;
  for (const int sink : sinks) {
    stop_if_interrupted();
    const Amount deficit = residual.fill(sink, demand);
    if (!deficit) continue;
    const auto place = std::find_if(worst.begin(), worst.end(),
                                    [&](const auto& cut) { return cut.first < deficit; });
    worst.emplace(place, deficit, residual.visited);
    if (worst.size() > most) worst.pop_back();
  }
  return worst;
}

}  // namespace forestcoll
