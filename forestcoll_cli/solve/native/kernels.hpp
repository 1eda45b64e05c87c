// The solver's inner loops. Each has a reference implementation in ../kernels/reference/, which
// documents the algorithm and must give the same result, bit for bit.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace forestcoll {

using Amount = std::int64_t;
using Amounts = std::vector<Amount>;
using Indices = std::vector<std::int32_t>;

// Throws if the user has pressed Ctrl-C.
void stop_if_interrupted();

// A set of small integers.
class Bits {
 public:
  void insert(std::size_t i) {
    if (i / 64 >= words_.size()) words_.resize(i / 64 + 1);
    words_[i / 64] |= std::uint64_t{1} << i % 64;
  }
  bool contains(std::size_t i) const { return word(i / 64) >> i % 64 & 1; }
  void clear() { words_.clear(); }

  Bits& operator|=(const Bits& other) {
    if (other.words_.size() > words_.size()) words_.resize(other.words_.size());
    for (std::size_t w = 0; w < other.words_.size(); ++w) words_[w] |= other.words_[w];
    return *this;
  }

  // Visits, in rising order, the members that `other` lacks.
  template <typename Visit>
  void for_each_outside(const Bits& other, Visit visit) const {
    for (std::size_t w = 0; w < words_.size(); ++w)
      for (auto rest = words_[w] & ~other.word(w); rest; rest &= rest - 1)
        visit(static_cast<int>(w * 64 + __builtin_ctzll(rest)));
  }

 private:
  std::uint64_t word(std::size_t w) const { return w < words_.size() ? words_[w] : 0; }
  std::vector<std::uint64_t> words_;
};

std::vector<std::pair<Amount, Indices>> violated_cuts(
    const Indices& tails, const Indices& heads, const Amounts& capacities, Amounts supplies,
    const Indices& sinks, Amount demand, std::size_t most);

class TreeGrower {
 public:
  TreeGrower(Indices tails, Indices heads, Amounts capacities, Amounts pending);
  void add_cut(const Indices& nodes);
  Indices grow(int root, Amount weight, const Indices& start) const;
  Amount room_for(int root, const Indices& tree) const;
  void take(int root, const Indices& tree, Amount weight);

  Amounts capacities, pending;

 private:
  Amounts extra_entries(int root, const Indices& tree) const;

  Indices tails_, heads_;
  std::vector<Indices> arcs_from_, arcs_into_;
  std::vector<Bits> cuts_around_;
  Amounts slack_;
};

Indices grow_in_layers(const Indices& first_arc, const Indices& tails, const Indices& first_pool,
                       Amounts spare, const Indices& roots, const Indices& groups,
                       int depth_limit);

}  // namespace forestcoll
