#include <algorithm>

#include "kernels.hpp"

namespace forestcoll {

TreeGrower::TreeGrower(Indices tails, Indices heads, Amounts capacities, Amounts pending)
    : capacities(std::move(capacities)),
      pending(std::move(pending)),
      tails_(std::move(tails)),
      heads_(std::move(heads)),
      arcs_from_(this->pending.size()),
      arcs_into_(this->pending.size()),
      cuts_around_(this->pending.size()) {
  for (std::size_t arc = 0; arc < tails_.size(); ++arc) {
    arcs_from_[tails_[arc]].push_back(arc);
    arcs_into_[heads_[arc]].push_back(arc);
  }
}

void TreeGrower::add_cut(const Indices& nodes) {
  const std::size_t cut = slack_.size();
  for (const int node : nodes) cuts_around_[node].insert(cut);
  Amount slack = 0;
  for (const Amount count : pending) slack -= count;
  for (const int node : nodes) {
    slack += pending[node];
    for (const int arc : arcs_into_[node])
      if (!cuts_around_[tails_[arc]].contains(cut)) slack += capacities[arc];
  }
  slack_.push_back(slack);
}

Indices TreeGrower::grow(int root, Amount weight, const Indices& start) const {
  Indices tree, queue{root};
  Bits reached, touched = cuts_around_[root];
  Amounts slack = slack_;
  reached.insert(root);

  const auto for_each_reentered = [&](int arc, auto visit) {
    cuts_around_[heads_[arc]].for_each_outside(cuts_around_[tails_[arc]], [&](int cut) {
      if (touched.contains(cut)) visit(cut);
    });
  };
  const auto add = [&](int arc) {
    for_each_reentered(arc, [&](int cut) { slack[cut] -= weight; });
    touched |= cuts_around_[heads_[arc]];
    reached.insert(heads_[arc]);
    queue.push_back(heads_[arc]);
    tree.push_back(arc);
  };

  for (const int arc : start) add(arc);
  for (std::size_t i = 0; i < queue.size() && queue.size() < pending.size(); ++i) {
    for (const int arc : arcs_from_[queue[i]]) {
      if (capacities[arc] < weight || reached.contains(heads_[arc])) continue;
      bool allowed = true;
      for_each_reentered(arc, [&](int cut) { allowed &= slack[cut] >= weight; });
      if (allowed) add(arc);
    }
  }
  return tree;
}

Amount TreeGrower::room_for(int root, const Indices& tree) const {
  Amount room = pending[root];
  for (const int arc : tree) room = std::min(room, capacities[arc]);
  const Amounts extra = extra_entries(root, tree);
  for (std::size_t cut = 0; cut < extra.size(); ++cut)
    if (extra[cut]) room = std::min(room, std::max<Amount>(slack_[cut], 0) / extra[cut]);
  return room;
}

void TreeGrower::take(int root, const Indices& tree, Amount weight) {
  pending[root] -= weight;
  for (const int arc : tree) capacities[arc] -= weight;
  const Amounts extra = extra_entries(root, tree);
  for (std::size_t cut = 0; cut < extra.size(); ++cut) slack_[cut] -= weight * extra[cut];
}

Amounts TreeGrower::extra_entries(int root, const Indices& tree) const {
  Amounts extra(slack_.size(), -1);
  const auto enter = [&](int cut) { ++extra[cut]; };
  cuts_around_[root].for_each_outside(Bits(), enter);
  for (const int arc : tree)
    cuts_around_[heads_[arc]].for_each_outside(cuts_around_[tails_[arc]], enter);
  return extra;
}

}  // namespace forestcoll
