// Agrees with `search_in_python` in happens_before.py, which explains it.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "columns.hpp"

namespace forestcoll {

// A number for each copy of each event or chain. Few of the copies in other turns are ever met.
template <class T>
struct Marks {
  std::vector<T> listed;
  std::unordered_map<std::int64_t, T> others;
  T& at(int n, int turn) { return turn ? others[std::int64_t(turn) << 32 | n] : listed[n]; }
};

inline nb::object search(nb::handle graph, nb::handle owners, nb::handle given, int turns,
                         bool strong, int hops, std::int64_t steps, std::int64_t patience) {
  struct Claim { int earlier, turn, later; };
  enum { REFUTED, SHOWN, UNKNOWN };
  Column<int> event_column(graph), rank_of(owners), claim_column(given);
  auto events = reinterpret_cast<const Event*>(event_column.begin());
  auto claims = reinterpret_cast<const Claim*>(claim_column.begin());
  Marks<int> seen{std::vector<int>(event_column.size() / 4)};
  Marks<std::int64_t> passed{std::vector<std::int64_t>(rank_of.size())};
  std::vector<std::vector<std::pair<int, int>>> frontier;
  // Marks carry the number of their search, so that a new search need not clear them.
  int round = 0, from = -1;
  auto stamped = [&](int event) { return std::int64_t(round) << 32 | event; };
  auto reach = [&](int event, int turn, std::size_t level) {
    if (std::exchange(seen.at(event, turn), round) == round) return;
    int chain = events[event].chain, rank = rank_of[chain / 2];
    passed.at(rank, turn) = stamped(rank);
    if (chain & 1)
      passed.at(chain / 2, turn) = std::max(passed.at(chain / 2, turn), stamped(event));
    if (level == frontier.size()) frontier.emplace_back();
    frontier[level].emplace_back(event, turn);
    std::push_heap(frontier[level].begin(), frontier[level].end());
  };
  Rows<int> verdicts;
  for (int n = 0; n < claim_column.size() / 3; ++n) {
    auto [earlier, turn, later] = claims[n];
    if (earlier > later) {
      verdicts.add(REFUTED);
      continue;
    }
    if (later != from &&
        !(from >= 0 && from < later && events[from].chain == (events[later].chain | 1))) {
      ++round;
      frontier.clear();
      if (turns > 1) seen.others = {}, passed.others = {};
    }
    reach(from = later, 0, 0);
    int &found = seen.at(earlier, turn), verdict = SHOWN;
    std::int64_t& latest = passed.at(events[earlier].chain / 2, turn);
    for (std::size_t level = 0; found != round && latest < stamped(earlier);) {
      if (level == frontier.size()) verdict = REFUTED, steps = std::min(steps, patience);
      else if (int(level) > hops || --steps < 0 || std::int64_t(seen.others.size()) > patience)
        verdict = UNKNOWN;
      if (verdict != SHOWN) break;
      if (steps % (1 << 20) == 0) stop_if_interrupted();
      auto& heap = frontier[level];
      if (heap.empty() || heap[0].first <= earlier) {
        ++level;
        continue;
      }
      std::pop_heap(heap.begin(), heap.end());
      auto [child, its_turn] = heap.back();
      heap.pop_back();
      auto [near, far, far_turn, chain] = events[child];
      reach(near, its_turn, level + (events[near].chain / 2 != chain / 2));
      if (far < 0 && strong) continue;
      far = far < 0 ? ~far : far;
      bool hop = far_turn || events[far].chain / 2 != chain / 2;
      reach(far, (its_turn + far_turn) % turns, level + hop);
    }
    verdicts.add(verdict);
  }
  return verdicts.release();
}

}  // namespace forestcoll
