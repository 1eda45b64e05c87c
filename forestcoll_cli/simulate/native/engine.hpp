// The twin of ../twins/engine.py, which documents the algorithm.
#pragma once

#include <array>
#include <deque>
#include <tuple>

#include "sharing.hpp"

namespace forestcoll {

// Throws if the user has pressed Ctrl-C.
void stop_if_interrupted();

using Loops = std::vector<std::pair<double, double>>;
using Span = std::tuple<int, std::size_t, double, double>;
using Outcome = std::tuple<std::vector<double>, std::vector<double>,
                           std::vector<std::pair<int, std::size_t>>, std::vector<Span>>;

struct Clock {
  std::array<double, kCauses> parts{};

  double time() const { return parts[0] + parts[1] + parts[2] + parts[3]; }
  Clock later(int cause, double delay) const {
    Clock clock = *this;
    clock.parts[cause] += delay;
    return clock;
  }
};

// Many short queues in one store, since a tape can have a million counters.
template <class T>
class Queues {
 public:
  explicit Queues(std::size_t count) : ends_(count) {}
  int size(std::size_t queue) const { return ends_[queue].size; }

  void push(std::size_t queue, const T& value) {
    if (free_.empty()) {
      free_.push_back(int(cells_.size()));
      cells_.emplace_back();
    }
    int cell = free_.back();
    free_.pop_back();
    cells_[cell].value = value;
    Ends& ends = ends_[queue];
    (ends.size++ ? cells_[ends.last].next : ends.first) = cell;
    ends.last = cell;
  }

  T pop(std::size_t queue) {
    Ends& ends = ends_[queue];
    const Cell& cell = cells_[ends.first];
    free_.push_back(ends.first);
    ends.first = cell.next;
    --ends.size;
    return cell.value;
  }

 private:
  struct Ends {
    int first = 0, last = 0, size = 0;
  };
  struct Cell {
    T value;
    int next;
  };
  std::vector<Ends> ends_;
  std::vector<Cell> cells_;
  std::vector<int> free_;
};

class Engine {
 public:
  Engine(const Tape& tape, double chunk, const Loops& loops, int traced)
      : tape_(tape),
        chunk_(chunk),
        loops_(loops),
        traced_(traced),
        initial_(tape.counters),
        posted_(tape.counters.size()),
        last_post_(tape.counters.size()),
        waiting_(tape.counters.size()),
        sharing_(tape),
        due_(tape.paths.size(), kNever),
        is_changed_(tape.paths.size()),
        moved_(tape.jobs.size()) {
    for (std::size_t start = 0, place = 0; place < tape.length; ++place)
      if (tape.code[place] == kStop) {
        ready_.push_back(int(strands_.size()));
        strands_.push_back({start, chunk});
        start = place + 1;
      }
  }

  Outcome run() {
    run_ready();
    for (unsigned instants = 0; !agenda_.empty(); ++instants) {
      if (instants % 4096 == 0) stop_if_interrupted();
      run_instant(std::get<0>(agenda_.top()));
    }
    Clock last;
    std::vector<std::pair<int, std::size_t>> stuck;
    for (std::size_t number = 0; number < strands_.size(); ++number) {
      const Strand& strand = strands_[number];
      if (strand.clock.time() > last.time()) last = strand.clock;
      if (tape_.code[strand.position] != kStop) stuck.emplace_back(int(number), strand.position);
    }
    return {{last.parts.begin(), last.parts.end()}, moved_, stuck, spans_};
  }

 private:
  enum Event { kFinish, kStart };
  struct Strand {
    std::size_t position;
    double size;
    Clock clock{};
    std::size_t loop_start = 0;
    double left = 0;
  };

  void run_instant(double now) {
    while (!agenda_.empty() && std::get<0>(agenda_.top()) == now) {
      auto [time, event, subject] = agenda_.top();
      agenda_.pop();
      if (event == kStart) {
        const Job& job = job_of(subject);
        sharing_.start(now, job.path, strands_[subject].size * job.scale, subject);
        note_change(tape_.pools[job.path]);
      } else if (due_[subject] == now) {
        due_[subject] = kNever;
        note_change(subject);
        sharing_.finish(now, subject, [&](int number) { finish_flow(now, number); });
        run_ready();
      }
    }
    for (int pool : changed_) {
      is_changed_[pool] = false;
      due_[pool] = sharing_.reshare(pool);
      if (due_[pool] < kNever) agenda_.emplace(due_[pool], kFinish, pool);
    }
    changed_.clear();
  }

  void note_change(int pool) {
    if (!is_changed_[pool]) changed_.push_back(pool);
    is_changed_[pool] = true;
  }

  void run_ready() {
    for (; !ready_.empty(); ready_.pop_front())
      for (int number = ready_.front(); step(number);) ++strands_[number].position;
  }

  bool step(int number) {
    Strand& strand = strands_[number];
    auto [code, x, y] = Instruction(tape_.code[strand.position]);
    switch (code) {
      case kWork:
        return work(number, x);
      case kPost:
        post(x, strand.clock.later(kLatency, tape_.delays[y]));
        return true;
      case kTake:
        return take(number, x);
      case kMeet:
        meet(number, x, int(y));
        return false;
      case kLoop:
        strand.loop_start = strand.position;
        strand.left = loops_[x].first;
        strand.size = std::min(strand.left, loops_[x].second);
        return true;
      case kRepeat:
        strand.left -= strand.size;
        if (strand.left > 0) strand.position = strand.loop_start;
        strand.size = strand.left > 0 ? std::min(strand.left, strand.size) : chunk_;
        return true;
      default:
        return false;
    }
  }

  bool work(int number, std::size_t index) {
    Strand& strand = strands_[number];
    const Job& job = tape_.jobs[index];
    const Path& path = tape_.paths[job.path];
    double size = strand.size * job.scale;
    moved_[index] += size;
    strand.clock = strand.clock.later(kLatency, job.delay);
    if (path.links.empty())
      wait_until(number, strand.clock.later(kBlocks, std::ceil(size / path.most)));
    else
      agenda_.emplace(strand.clock.time(), kStart, number);
    return path.links.empty();
  }

  const Job& job_of(int number) const {
    return tape_.jobs[Instruction(tape_.code[strands_[number].position]).x];
  }

  void finish_flow(double now, int number) {
    const Strand& strand = strands_[number];
    const Job& job = job_of(number);
    const Path& path = tape_.paths[job.path];
    double elapsed = now - strand.clock.time();
    bool held_back = elapsed > strand.size * job.scale / path.most + 1;
    wake(number, strand.clock.later(held_back ? path.cause : kBlocks, elapsed));
  }

  void post(std::size_t counter, const Clock& arrival) {
    Clock& last = last_post_[counter];
    if (arrival.time() >= last.time()) last = arrival;
    if (waiting_.size(counter))
      wake(waiting_.pop(counter), last);
    else
      posted_.push(counter, last);
  }

  bool take(int number, std::size_t counter) {
    if (initial_[counter])
      --initial_[counter];
    else if (posted_.size(counter))
      wait_until(number, posted_.pop(counter));
    else
      return waiting_.push(counter, number), false;
    return true;
  }

  void meet(int number, std::size_t counter, int count) {
    waiting_.push(counter, number);
    if (waiting_.size(counter) < count) return;
    std::vector<int> members;
    while (waiting_.size(counter)) members.push_back(waiting_.pop(counter));
    Clock last = strands_[members[0]].clock;
    for (int member : members)
      if (strands_[member].clock.time() > last.time()) last = strands_[member].clock;
    for (int member : members) wake(member, last);
  }

  void wake(int number, const Clock& clock) {
    wait_until(number, clock);
    ++strands_[number].position;
    ready_.push_back(number);
  }

  void wait_until(int number, const Clock& clock) {
    Strand& strand = strands_[number];
    if (clock.time() <= strand.clock.time()) return;
    if (number < traced_)
      spans_.emplace_back(number, strand.position, strand.clock.time(), clock.time());
    strand.clock = clock;
  }

  const Tape& tape_;
  double chunk_;
  const Loops& loops_;
  int traced_;
  std::vector<Strand> strands_;
  std::vector<int> initial_;
  Queues<Clock> posted_;
  std::vector<Clock> last_post_;
  Queues<int> waiting_;
  std::deque<int> ready_;
  MinHeap<std::tuple<double, Event, int>> agenda_;
  Sharing sharing_;
  std::vector<double> due_;
  std::vector<int> changed_;
  std::vector<bool> is_changed_;
  std::vector<double> moved_;
  std::vector<Span> spans_;
};

}  // namespace forestcoll
