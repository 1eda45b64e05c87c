// Must agree bit for bit with ../engine/reference/engine.py, which documents the algorithm.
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

// Many short queues in one store, since bytecode can have a million counters.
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
  Engine(const Bytecode& bytecode, double chunk, const Loops& loops, int traced)
      : bytecode_(bytecode),
        chunk_(chunk),
        loops_(loops),
        traced_(traced),
        initial_(bytecode.counters),
        posted_(bytecode.counters.size()),
        last_post_(bytecode.counters.size()),
        waiting_(bytecode.counters.size()),
        sharing_(bytecode),
        due_(bytecode.paths.size(), kNever),
        is_changed_(bytecode.paths.size()),
        moved_(bytecode.tasks.size()) {
    for (std::size_t start = 0, place = 0; place < bytecode.length; ++place)
      if (bytecode.code[place] == kStop) {
        ready_.push_back(int(threads_.size()));
        threads_.push_back({start, chunk});
        start = place + 1;
      }
  }

  Outcome run() {
    run_ready();
    for (unsigned instants = 0; !events_.empty(); ++instants) {
      if (instants % 4096 == 0) stop_if_interrupted();
      run_instant(std::get<0>(events_.top()));
    }
    Clock last;
    std::vector<std::pair<int, std::size_t>> blocked;
    for (std::size_t number = 0; number < threads_.size(); ++number) {
      const Thread& thread = threads_[number];
      if (thread.clock.time() > last.time()) last = thread.clock;
      if (bytecode_.code[thread.position] != kStop)
        blocked.emplace_back(int(number), thread.position);
    }
    return {{last.parts.begin(), last.parts.end()}, moved_, blocked, spans_};
  }

 private:
  enum Event { kFinish, kStart };
  struct Thread {
    std::size_t position;
    double size;
    Clock clock{};
    std::size_t loop_start = 0;
    double left = 0;
  };

  void run_instant(double now) {
    while (!events_.empty() && std::get<0>(events_.top()) == now) {
      auto [time, event, subject] = events_.top();
      events_.pop();
      if (event == kStart) {
        const PricedTask& task = task_of(subject);
        sharing_.start(now, task.path, threads_[subject].size * task.scale, subject);
        note_change(bytecode_.components[task.path]);
      } else if (due_[subject] == now) {
        due_[subject] = kNever;
        note_change(subject);
        sharing_.finish(now, subject, [&](int number) { finish_flow(now, number); });
        run_ready();
      }
    }
    for (int component : changed_) {
      is_changed_[component] = false;
      due_[component] = sharing_.reshare(component);
      if (due_[component] < kNever) events_.emplace(due_[component], kFinish, component);
    }
    changed_.clear();
  }

  void note_change(int component) {
    if (!is_changed_[component]) changed_.push_back(component);
    is_changed_[component] = true;
  }

  void run_ready() {
    for (; !ready_.empty(); ready_.pop_front())
      for (int number = ready_.front(); step(number);) ++threads_[number].position;
  }

  bool step(int number) {
    Thread& thread = threads_[number];
    auto [code, x, y] = Instruction(bytecode_.code[thread.position]);
    switch (code) {
      case kWork:
        return work(number, x);
      case kPost:
        post(x, thread.clock.later(kLatency, bytecode_.delays[y]));
        return true;
      case kWait:
        return wait(number, x);
      case kBarrier:
        barrier(number, x, int(y));
        return false;
      case kLoop:
        thread.loop_start = thread.position;
        thread.left = loops_[x].first;
        thread.size = std::min(thread.left, loops_[x].second);
        return true;
      case kRepeat:
        thread.left -= thread.size;
        if (thread.left > 0) thread.position = thread.loop_start;
        thread.size = thread.left > 0 ? std::min(thread.left, thread.size) : chunk_;
        return true;
      default:
        return false;
    }
  }

  bool work(int number, std::size_t index) {
    Thread& thread = threads_[number];
    const PricedTask& task = bytecode_.tasks[index];
    const Path& path = bytecode_.paths[task.path];
    double size = thread.size * task.scale;
    moved_[index] += size;
    thread.clock = thread.clock.later(kLatency, task.delay);
    if (path.links.empty())
      wait_until(number, thread.clock.later(kBlocks, std::ceil(size / path.max_rate)));
    else
      events_.emplace(thread.clock.time(), kStart, number);
    return path.links.empty();
  }

  const PricedTask& task_of(int number) const {
    return bytecode_.tasks[Instruction(bytecode_.code[threads_[number].position]).x];
  }

  void finish_flow(double now, int number) {
    const Thread& thread = threads_[number];
    const PricedTask& task = task_of(number);
    const Path& path = bytecode_.paths[task.path];
    double elapsed = now - thread.clock.time();
    bool held_back = elapsed > thread.size * task.scale / path.max_rate + 1;
    wake(number, thread.clock.later(held_back ? path.cause : kBlocks, elapsed));
  }

  void post(std::size_t counter, const Clock& arrival) {
    Clock& last = last_post_[counter];
    if (arrival.time() >= last.time()) last = arrival;
    if (waiting_.size(counter))
      wake(waiting_.pop(counter), last);
    else
      posted_.push(counter, last);
  }

  bool wait(int number, std::size_t counter) {
    if (initial_[counter])
      --initial_[counter];
    else if (posted_.size(counter))
      wait_until(number, posted_.pop(counter));
    else
      return waiting_.push(counter, number), false;
    return true;
  }

  void barrier(int number, std::size_t counter, int count) {
    waiting_.push(counter, number);
    if (waiting_.size(counter) < count) return;
    std::vector<int> members;
    while (waiting_.size(counter)) members.push_back(waiting_.pop(counter));
    Clock last = threads_[members[0]].clock;
    for (int member : members)
      if (threads_[member].clock.time() > last.time()) last = threads_[member].clock;
    for (int member : members) wake(member, last);
  }

  void wake(int number, const Clock& clock) {
    wait_until(number, clock);
    ++threads_[number].position;
    ready_.push_back(number);
  }

  void wait_until(int number, const Clock& clock) {
    Thread& thread = threads_[number];
    if (clock.time() <= thread.clock.time()) return;
    if (number < traced_)
      spans_.emplace_back(number, thread.position, thread.clock.time(), clock.time());
    thread.clock = clock;
  }

  const Bytecode& bytecode_;
  double chunk_;
  const Loops& loops_;
  int traced_;
  std::vector<Thread> threads_;
  std::vector<int> initial_;
  Queues<Clock> posted_;
  std::vector<Clock> last_post_;
  Queues<int> waiting_;
  std::deque<int> ready_;
  MinHeap<std::tuple<double, Event, int>> events_;
  FairSharing sharing_;
  std::vector<double> due_;
  std::vector<int> changed_;
  std::vector<bool> is_changed_;
  std::vector<double> moved_;
  std::vector<Span> spans_;
};

}  // namespace forestcoll
