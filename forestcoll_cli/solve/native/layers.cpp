#include <algorithm>
#include <limits>

#include "kernels.hpp"

namespace forestcoll {
namespace {

constexpr int kRoot = -1, kMissing = -2, kNever = std::numeric_limits<int>::max();

struct Member {
  int tree, node;
};

// How a search came to a slot: `member` can move there from slot `from`.
struct Move {
  int from;
  Member member;
};

class Layers {
 public:
  Layers(const Indices& first_arc, const Indices& tails, const Indices& first_pool, Amounts spare,
         const Indices& roots, const Indices& groups)
      : first_arc_(first_arc),
        tails_(tails),
        first_pool_(first_pool),
        groups_(groups),
        nodes_(first_pool.size()),
        trees_(roots.size()),
        missing_(trees_ * (nodes_ - 1)),
        spare_(std::move(spare)),
        arc_(trees_ * nodes_, kMissing),
        layer_(trees_ * nodes_, kNever),
        members_(spare_.size()),
        scanned_(spare_.size()),
        closed_(spare_.size()),
        holds_(nodes_),
        entered_(nodes_) {
    for (std::size_t tree = 0; tree < trees_; ++tree) {
      arc_[at(tree, roots[tree])] = kRoot;
      layer_[at(tree, roots[tree])] = 0;
      holds_[roots[tree]].insert(tree);
      entered_[groups_[roots[tree]]].insert(tree);
    }
  }

  void grow(int depth_limit) {
    std::vector<Bits> newest = holds_;
    for (int layer = 1; layer <= std::min(deepest_ + 1, depth_limit); ++layer) {
      std::vector<Bits> arrived(nodes_);
      for (std::size_t node = 0; node < nodes_; ++node) {
        stop_if_interrupted();
        offers(node, newest).for_each_outside(holds_[node], [&](int tree) {
          if (!place({tree, static_cast<int>(node)}, layer)) return;
          arrived[node].insert(tree);
          entered_[groups_[node]].insert(tree);
          layer_[at(tree, node)] = deepest_ = layer;
        });
        holds_[node] |= arrived[node];
      }
      newest = std::move(arrived);
    }
  }

  void repair(int depth_limit) {
    for (int limit = deepest_; limit <= std::min(2 * deepest_ + 1, depth_limit); ++limit)
      while (missing_ && repair_within(limit)) deepest_ = limit;
  }

  Indices arcs() && { return std::move(arc_); }

 private:
  std::size_t at(int tree, int node) const { return node * trees_ + tree; }
  int slots(int node) const { return first_arc_[node + 1] - first_arc_[node]; }
  int tail(int node, int slot) const { return tails_[first_arc_[node] + slot]; }
  int slot_of(Member m) const { return arc_[at(m.tree, m.node)] - first_arc_[m.node]; }
  bool crosses(int node, int slot) const { return groups_[tail(node, slot)] != groups_[node]; }

  bool place(Member member, int layer) {
    const int tree = member.tree, node = member.node;
    const bool inside = entered_[groups_[node]].contains(tree);
    options_.clear();
    for (int slot = 0; slot < slots(node); ++slot)
      if (layer_[at(tree, tail(node, slot))] < layer && !(inside && crosses(node, slot)))
        options_.push_back(slot);
    const Amount* spare = &spare_[first_pool_[node]];
    const auto roomiest = std::max_element(options_.begin(), options_.end(),
                                           [&](int a, int b) { return spare[a] < spare[b]; });
    if (roomiest != options_.end() && spare[*roomiest]) {
      assign(member, *roomiest);
      return true;
    }
    return make_room(member, [&](Member m, int from, int to) {
      return crosses(m.node, to) <= crosses(m.node, from) &&
             layer_[at(m.tree, tail(m.node, to))] < layer_[at(m.tree, m.node)];
    });
  }

  bool repair_within(int limit) {
    const std::size_t missing_before = missing_;
    measure_heights();
    closed_.assign(spare_.size(), false);
    scanned_.assign(spare_.size(), {});
    for (std::size_t node = 0; node < nodes_; ++node) {
      stop_if_interrupted();
      offers(node, holds_).for_each_outside(holds_[node], [&](int tree) {
        if (squeeze_in({tree, static_cast<int>(node)}, limit)) holds_[node].insert(tree);
      });
    }
    return missing_ < missing_before;
  }

  bool squeeze_in(Member member, int limit) {
    std::vector<std::pair<int, int>> by_depth;
    for (int slot = 0; slot < slots(member.node); ++slot)
      if (const int d = parent_depth(member, slot); d < limit) by_depth.emplace_back(d, slot);
    std::sort(by_depth.begin(), by_depth.end());
    options_.clear();
    for (const auto& [d, slot] : by_depth) options_.push_back(slot);
    return make_room(member, [&](Member m, int from, int to) {
      for (; from >= 0; from = moves_[from].from)
        if (moves_[from].member.tree == m.tree) return false;
      return parent_depth(m, to) < limit - height_[at(m.tree, m.node)];
    });
  }

  Bits offers(int node, const std::vector<Bits>& trees_at) const {
    Bits offered;
    for (int slot = 0; slot < slots(node); ++slot) offered |= trees_at[tail(node, slot)];
    return offered;
  }

  void measure_heights() {
    height_.assign(arc_.size(), 0);
    for (std::size_t node = 0; node < nodes_; ++node)
      for (std::size_t tree = 0; tree < trees_; ++tree) raise_ancestors(tree, node);
  }

  void raise_ancestors(int tree, int node) {
    for (int arc; (arc = arc_[at(tree, node)]) >= 0; node = tails_[arc]) {
      int& height = height_[at(tree, tails_[arc])];
      if (height > height_[at(tree, node)]) break;
      height = height_[at(tree, node)] + 1;
    }
  }

  int parent_depth(Member member, int slot) const {
    for (int hops = 0, node = tail(member.node, slot); node != member.node; ++hops) {
      const int arc = arc_[at(member.tree, node)];
      if (arc < 0) return arc == kRoot ? hops : kNever;
      node = tails_[arc];
    }
    return kNever;
  }

  template <typename CanMove>
  bool make_room(Member newcomer, CanMove can_move) {
    const int first = first_pool_[newcomer.node], count = slots(newcomer.node);
    moves_.resize(count);
    Indices queue;
    const auto reach = [&](int slot, Move move) {
      closed_[first + slot] = true;
      moves_[slot] = move;
      queue.push_back(slot);
      if (!spare_[first + slot]) return false;
      for (; slot >= 0; slot = moves_[slot].from) assign(moves_[slot].member, slot);
      for (const int seen : queue) closed_[first + seen] = false;
      return true;
    };
    const auto reach_by_move = [&](int from, int to) {
      const std::vector<Member>& members = members_[first + from];
      scanned_[first + from].resize(count);
      for (int& i = scanned_[first + from][to]; i < static_cast<int>(members.size()); ++i)
        if (slot_of(members[i]) == from && can_move(members[i], from, to))
          return reach(to, {from, members[i]});
      return false;
    };
    for (const int slot : options_)
      if (!closed_[first + slot] && reach(slot, {-1, newcomer})) return true;
    for (std::size_t i = 0; i < queue.size(); ++i)
      for (const bool roomy : {true, false})
        for (int to = 0; to < count; ++to)
          if (!closed_[first + to] && (spare_[first + to] > 0) == roomy)
            if (reach_by_move(queue[i], to)) return true;
    return false;
  }

  void assign(Member member, int slot) {
    const int first = first_pool_[member.node];
    int& arc = arc_[at(member.tree, member.node)];
    if (arc == kMissing) --missing_;
    else ++spare_[first + slot_of(member)];
    arc = first_arc_[member.node] + slot;
    --spare_[first + slot];
    members_[first + slot].push_back(member);
    if (!height_.empty()) raise_ancestors(member.tree, member.node);
  }

  const Indices &first_arc_, &tails_, &first_pool_, &groups_;
  const std::size_t nodes_, trees_;
  std::size_t missing_;
  Amounts spare_;
  Indices arc_, layer_, height_, options_;
  int deepest_ = 1;
  std::vector<std::vector<Member>> members_;
  std::vector<Indices> scanned_;
  std::vector<char> closed_;
  std::vector<Bits> holds_, entered_;
  std::vector<Move> moves_;
};

}  // namespace

Indices grow_in_layers(const Indices& first_arc, const Indices& tails, const Indices& first_pool,
                       Amounts spare, const Indices& roots, const Indices& groups,
                       int depth_limit) {
  Layers layers(first_arc, tails, first_pool, std::move(spare), roots, groups);
  layers.grow(depth_limit);
  layers.repair(depth_limit);
  return std::move(layers).arcs();
}

}  // namespace forestcoll
